"""Finds the one stage that a user means: by its folder, or by an experiment's file and selectors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline_lib.engine.checkpoints import is_current, read_record
from pipeline_lib.errors import UserError, unknown
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.plan import Plan, Run
from pipeline_lib.spec.records import RECORD_FILE, StageRecord
from pipeline_lib.spec.settings import Grid
from pipeline_lib.spec.stages import Stage
from pipeline_lib.spec.task import Task

MAX_ANSWER_TOKENS: int = Grid.model_fields["max_answer_tokens"].default
_FACETS: dict[str, Callable[[Run], object]] = {
    "model": lambda run: run.model.name,
    "method": lambda run: run.contender.label,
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
class SavedStage:
    checkpoint: Path
    record: StageRecord
    model: str | None = None
    """The model as the user named it, if they did."""
    run: Run | None = None

    @property
    def max_answer_tokens(self) -> int:
        return self.run.grid.max_answer_tokens if self.run else MAX_ANSWER_TOKENS


def find_stage(source: Path, selectors: Selectors) -> SavedStage:
    if not source.exists():
        raise UserError(f"{source} does not exist. Give an experiment's file or a stage's folder")
    if source.is_dir():
        return _in_folder(source, selectors)
    run = _select_run(Plan(load_experiment(source)).runs, selectors)
    stage = _select_stage(run, selectors.stage)
    if stage not in (finished := trained_stages(run)):
        others = ", ".join(str(len(other.tasks)) for other in finished) or "none"
        raise UserError(
            f"stage {len(stage.tasks)} of '{run.name}' is not trained in this working folder. Finished stages: {others}"
        )
    # Settings that matter only in prediction may have changed since the stage was trained.
    return SavedStage(stage.checkpoint, read_record(stage.checkpoint).model_copy(update={"stage": stage}), run=run)


def checkpoint_in(folder: Path) -> Path | None:
    """`folder` is a stage's, or its checkpoint."""
    return next((place for place in (folder, folder / "checkpoint") if (place / RECORD_FILE).is_file()), None)


def trained_stages(run: Run) -> list[Stage]:
    """A stage counts only if those that it continues do."""
    trained: dict[str, Stage] = {}
    for stage in run.stages:
        if (stage.previous is None or stage.previous in trained) and is_current(stage):
            trained[stage.key] = stage
    return list(trained.values())


def choose_task(tasks: Sequence[Task], name: str | None) -> Task:
    by_name = {task.name: task for task in tasks}
    if name is None and len(tasks) > 1:
        raise UserError(f"say which task the texts are for, since each has its own prompt: {', '.join(by_name)}")
    if name is not None and name not in by_name:
        raise UserError(unknown("task", name, by_name))
    return by_name[name] if name else tasks[0]


def _in_folder(folder: Path, selectors: Selectors) -> SavedStage:
    checkpoint = checkpoint_in(folder)
    if checkpoint is None:
        raise UserError(f"{folder} is not a finished stage: neither it nor its checkpoint/ holds {RECORD_FILE}")
    if replace(selectors, model=None) != Selectors():
        raise UserError(f"{folder} is one stage already. Selectors choose among the stages of an experiment's file")
    return SavedStage(checkpoint, read_record(checkpoint), selectors.model)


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
    return max(runs, key=lambda run: len(run.evaluations))


def _choices(runs: list[Run], facet: Callable[[Run], object]) -> list[str]:
    return list(dict.fromkeys(str(facet(run)) for run in runs))


def _select_stage(run: Run, wanted: int | str | None) -> Stage:
    names = {stage.tasks[-1]: stage for stage in run.stages} | {str(len(stage.tasks)): stage for stage in run.stages}
    if wanted is not None and str(wanted) not in names:
        raise UserError(unknown("stage", wanted, names))
    return run.stages[-1] if wanted is None else names[str(wanted)]
