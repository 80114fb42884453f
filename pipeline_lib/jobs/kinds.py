"""What each kind of job does, in a fresh process or in a fork of a warm one."""

import gc
import logging
import os
import sys
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name

from pipeline_lib.engine.progress import PROGRESS_VARIABLE
from pipeline_lib.errors import UserError
from pipeline_lib.jobs.calls import Call, end_with

# Named, not imported, so that a data job never waits for torch.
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
    "train-rank": ("spec.stages:Stage", "jobs.train:train_stage"),
    "evaluate-rank": ("spec.stages:Evaluation", "jobs.evaluate:evaluate_stage"),
    "score": ("spec.settings:Experiment", "jobs.score:score_experiment"),
    "report": ("spec.settings:Experiment", "jobs.report:finish_report"),
}
_WARNINGS_VARIABLE = "CGCL_WARNINGS"


def run_job(kind: str, description: str | bytes, *options: object) -> None:
    schema, work = (resolve_name(f"pipeline_lib.{name}") for name in KINDS[kind])
    work(schema.model_validate_json(description), *options)


def main(kind: str, folder: str, name: str, gpus: str | None = None) -> None:
    # Importing torch makes a million lasting objects. Searching them for cycles slows both start and exit.
    gc.set_threshold(100_000)
    call = Call(Path(folder))
    end_with(call)
    _report_to_display(call, name)
    forced = call.forced_mark(name)
    try:
        run_job(kind, call.description(name), *(() if gpus is None else (int(gpus), forced.exists())))
    except UserError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Error: the job was interrupted")
    forced.unlink(missing_ok=True)
    if kind.endswith("-rank"):
        from pipeline_lib.engine.devices import exit_rank

        exit_rank()
    gc.freeze()


def _report_to_display(call: Call, name: str) -> None:
    """Our own warnings are for the user to act on, and those of libraries stay in the log."""
    if call.watched_mark.exists():  # in the environment, so that the job's ranks report too
        os.environ[PROGRESS_VARIABLE] = str(call.progress_file(name))
        os.environ[_WARNINGS_VARIABLE] = str(call.warnings_file(name))
    if file := os.environ.get(_WARNINGS_VARIABLE):
        ours = logging.getLogger("pipeline_lib")
        ours.addHandler(logging.StreamHandler())
        # Opened at once, since a cluster job may outlive the call's folder.
        with suppress(OSError):
            ours.addHandler(logging.FileHandler(file, encoding="utf-8", errors="backslashreplace"))
