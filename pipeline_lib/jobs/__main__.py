"""The command of every rule: `python -m pipeline_lib.jobs KIND JSON [OPTION ...]`."""

import gc
import sys
from pkgutil import resolve_name

from pipeline_lib.errors import UserError

# Named, not imported: each job is a new process and pays for every import.
KINDS = {
    "fetch": ("spec.data_jobs:Split", "data.fetch:fetch_split"),
    "subsample": ("spec.data_jobs:Sample", "data.sampling:draw_sample"),
    "select": ("spec.data_jobs:ScoredRows", "data.sampling:select_scored_rows"),
    "augment": ("spec.data_jobs:NoisySample", "data.augment:augment_sample"),
    "model": ("spec.models:ModelRef", "jobs.preparation:prepare_model"),
    "wordnet": ("jobs.preparation:WordNet", "jobs.preparation:prepare_wordnet"),
    "check": ("spec.settings:Experiment", "jobs.check:check_experiment"),
    "train": ("spec.stages:Stage", "jobs.launcher:train"),
    "evaluate": ("spec.stages:Evaluation", "jobs.launcher:evaluate"),
    "train-rank": ("spec.stages:Stage", "engine.train:train_stage"),
    "evaluate-rank": ("spec.stages:Evaluation", "engine.evaluate:evaluate_stage"),
    "report": ("spec.settings:Experiment", "jobs.report:finish_report"),
}


def run_job(kind: str, description: str, *options: str) -> None:
    schema, work = (resolve_name(f"pipeline_lib.{name}") for name in KINDS[kind])
    work(schema.model_validate_json(description), *options)


if __name__ == "__main__":
    # Importing torch makes a million lasting objects. Searching them for cycles slows both start and exit.
    gc.set_threshold(100_000)
    try:
        run_job(*sys.argv[1:])
    except UserError as error:
        sys.exit(f"Error: {error}")
    gc.freeze()
