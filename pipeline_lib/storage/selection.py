"""Finds the one stage that a user means: by its folder, or by an experiment's file and selectors."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline_lib.engine.checkpoints import read_record
from pipeline_lib.engine.saved import Saved, find_saved
from pipeline_lib.errors import UserError, unknown
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.plan import Plan, Run, distinct_runs
from pipeline_lib.spec.registry import Plugins
from pipeline_lib.spec.stages import Stage
from pipeline_lib.storage.inventory import SUPERSEDED
from pipeline_lib.storage.readable import readable_runs

_FACETS: dict[str, Callable[[Run], object]] = {
    "model": lambda run: run.model.name,
    "method": lambda run: run.method_config.label,
    "samples": lambda run: run.samples,
    "order": lambda run: run.order,
    "seed": lambda run: run.seed,
}


@dataclass(frozen=True)
class Selectors:
    """Each is spelled as in the experiment's file."""

    model: str | None = None
    """Beside a stage's folder, it says where the model is now."""
    method: str | None = None
    samples: int | str | None = None
    order: int | str | None = None
    seed: int | None = None
    stage: int | str | None = None
    """A number from 1, or the task just learnt. By default the last."""


@dataclass(frozen=True)
class SavedStage(Saved):
    run: Run | None = None


def find_stage(source: Path, selectors: Selectors, plugins: Plugins = ()) -> SavedStage:
    if not source.exists():
        raise UserError(f"{source} does not exist. Give an experiment's file or a stage's folder")
    if source.is_dir():
        if replace(selectors, model=None) != Selectors():
            raise UserError(
                f"{source} is the folder of a single stage. Leave out options such as --method and --stage, which "
                "select a stage from an experiment's file"
            )
        return SavedStage(**vars(find_saved(source, selectors.model, plugins)))
    plan = Plan(load_experiment(source))
    run, inventory, _ = readable_runs(plan, [_select_run(plan.runs, selectors)])[0]
    stage = _select_stage(run, selectors.stage)
    if stage not in (finished := [each for each in inventory.trained(run) if not inventory.is_spared(each)]):
        others = ", ".join(str(len(other.tasks)) for other in finished) or "none"
        refusal = f"stage {len(stage.tasks)} of '{run.name}' is not trained in this working folder."
        raise UserError(" ".join([refusal, *inventory.describe_damage(), f"Finished stages: {others}"]))
    if run.is_superseded:
        print(f"Note: {SUPERSEDED}", file=sys.stderr)
    # Settings that matter only in prediction may have changed since the stage was trained.
    return SavedStage(stage.checkpoint, read_record(stage.checkpoint).model_copy(update={"stage": stage}), run=run)


def _select_run(runs: list[Run], selectors: Selectors) -> Run:
    for name, facet in _FACETS.items():
        if (wanted := getattr(selectors, name)) is not None:
            if str(wanted) not in (choices := _choices(runs, facet)):
                raise UserError(unknown(name, wanted, choices))
            runs = [run for run in runs if str(facet(run)) == str(wanted)]
    undecided = {name: choices for name, facet in _FACETS.items() if len(choices := _choices(runs, facet)) > 1}
    if undecided:
        lines = [f"  --{name}: {', '.join(choices)}" for name, choices in undecided.items()]
        raise UserError("\n".join([f"{len({run.name for run in runs})} runs match. Choose one with", *lines]))
    return distinct_runs(runs)[0]


def _choices(runs: list[Run], facet: Callable[[Run], object]) -> list[str]:
    return list(dict.fromkeys(str(facet(run)) for run in runs))


def _select_stage(run: Run, wanted: int | str | None) -> Stage:
    names = {stage.tasks[-1]: stage for stage in run.stages} | {str(len(stage.tasks)): stage for stage in run.stages}
    if wanted is not None and str(wanted) not in names:
        raise UserError(unknown("stage", wanted, names))
    return run.stages[-1] if wanted is None else names[str(wanted)]
