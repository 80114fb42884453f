"""`cgcl learn`: one table in and one folder out, with no experiment."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from pipeline_lib.commands.outputs import check_empty_folder, filling
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.data.in_memory import following, next_name, refuse_unlearnable
from pipeline_lib.data.model_config import model_family
from pipeline_lib.data.model_files import obtain_model
from pipeline_lib.data.own import read_whole
from pipeline_lib.errors import UserError, unknown
from pipeline_lib.scoring.metrics import title_of
from pipeline_lib.spec.own_task import OwnTask
from pipeline_lib.spec.registry import Plugins, method_class
from pipeline_lib.spec.settings import Device, Training, override_training
from pipeline_lib.spec.setups import FOR_ENCODERS, FOR_LANGUAGE_MODELS, make_setup
from pipeline_lib.spec.stages import Setup
from pipeline_lib.spec.task import Answers, Task
from pipeline_lib.storage.selection import Selectors, find_stage

if TYPE_CHECKING:
    from pipeline_lib.engine.learner import HeldOut, Learner

ENCODER = "sentence-transformers/all-mpnet-base-v2"
LANGUAGE_MODEL = "google/flan-t5-small"
_GENERAL_KEYS = ("chat_template", "max_answer_tokens", "answers")
_FREE_KEYS = ("steps", "epochs", "batch_size", "answers")


@dataclass(frozen=True)
class Table:
    file: Path
    text: Sequence[str] | None = None
    label: str | None = None
    target: Sequence[str] | None = None
    task: str | None = None
    instruction: str | None = None

    def read(self, learnt: Sequence[Task]) -> ExampleSet:
        if self.label and self.target:
            raise UserError("give either --label or, for written answers, --target")
        name = next_name(self.task, self.instruction, learnt, is_written=bool(self.target))
        given = {key: getattr(self, key) for key in ("text", "label", "target", "instruction") if getattr(self, key)}
        settings = OwnTask.parse({"train": str(self.file), **given}, "cgcl learn")
        return following(read_whole(name, settings, grows=not (self.task or self.target)), learnt)


def learn_table(
    table: Table,
    out: Path,
    source: Path | None,
    chosen: Selectors,
    assignments: Sequence[str] = (),
    *,
    held_out: float = 0.2,
    plugins: Plugins = (),
    device: Device = "auto",
) -> str:
    """With a `source`, `chosen` selects a stage in it. Without, it names the model, the method and the seed."""
    check_empty_folder(out)
    values = dict(map(_assignment, assignments))
    start = _continued(table, source, chosen, values, plugins, device) if source else None
    learner, rows = start or _fresh(table, chosen, values, plugins, device)
    known = {label for task in learner.tasks.values() if task.grows for label in task.labels}
    result = learner.learn_rows(rows, held_out, shows_progress=True)
    check_empty_folder(out)  # much time may have passed
    with filling(out) if out.exists() else nullcontext(out) as place:  # it may be a mount, or the working folder
        learner.save(place)
    return "\n".join([_learnt(learner, known), f"Wrote {out}", _how_it_did(result, held_out)])


def _fresh(
    table: Table, chosen: Selectors, values: dict[str, Any], plugins: Plugins, device: Device
) -> tuple["Learner", ExampleSet]:
    if any(value is not None for value in (chosen.samples, chosen.order, chosen.stage)):
        raise UserError("--samples, --order and --stage select a stage of an experiment, so they need --from")
    rows = table.read([])
    writes = not method_class(chosen.method, plugins).runs_on_encoders if chosen.method else rows.task.is_written
    model = chosen.model or (LANGUAGE_MODEL if writes else ENCODER)
    method = chosen.method or _best_method(model, rows.task)
    own = method_class(method, plugins).Settings.model_fields
    if strays := values.keys() - {*own, *Training.model_fields, *_GENERAL_KEYS}:
        choices = dict.fromkeys([*own, *Training.model_fields, *_GENERAL_KEYS])
        raise UserError(f"--set, for method {method}: {unknown('setting', min(strays), choices)}")
    entry = {"name": method} | {key: values.pop(key) for key in own if key in values}
    general = {key: values.pop(key) for key in _GENERAL_KEYS if key in values}
    settings = general | {"train": values, "seed": chosen.seed or 0, "device": device, "plugins": plugins}
    refuse_unlearnable(make_setup(model, entry, settings).method.build(), rows.task, [])

    from pipeline_lib.engine.learner import Learner

    return Learner(model, entry, **settings), rows


def _best_method(model: str, task: Task) -> str:
    """A small language model's frozen features tell a growing set's labels apart better than training it does."""
    named = make_setup(model, FOR_ENCODERS, {}).model
    is_encoder = model_family(obtain_model(named, named.revision or "main")) == "encoder"
    return FOR_ENCODERS if task.grows or is_encoder else FOR_LANGUAGE_MODELS


def _continued(
    table: Table, source: Path, chosen: Selectors, values: dict[str, Any], plugins: Plugins, device: Device
) -> tuple["Learner", ExampleSet]:
    if source.is_dir() and (chosen.method or chosen.seed is not None):
        raise UserError(
            f"training continues with the method and seed saved in {source}, so leave out --method and --seed"
        )
    if strays := values.keys() - set(_FREE_KEYS):
        raise UserError(
            f"training continues with the settings saved in {source}, so {min(strays)} cannot be set. With --from, "
            f"--set takes only {', '.join(_FREE_KEYS)}"
        )
    saved = find_stage(source, chosen, plugins)
    setup: Setup = saved.record.stage
    if (answers := values.pop("answers", setup.answers)) not in get_args(Answers):
        raise UserError(f"--set answers: {unknown('value', answers, get_args(Answers))}")
    train = Training.parse(override_training(setup.train.model_dump(), values), "--set")
    rows = table.read(saved.record.tasks)
    refuse_unlearnable(setup.method.build(), rows.task, saved.record.tasks)

    from pipeline_lib.engine.learner import Learner

    learner = Learner.open(saved, device, compute=setup.compute)
    learner.setup = learner.setup.model_copy(update={"train": train, "answers": answers})
    return learner, rows


def _assignment(text: str) -> tuple[str, Any]:
    """Values stay text, which the settings convert. Only a list, as `[q, v]`, is taken apart."""
    key, sign, value = text.partition("=")
    if not sign:
        raise UserError(f"--set takes a setting and its value, as in --set steps=200, and not {text!r}")
    is_list = value.startswith("[") and value.endswith("]")
    return key.strip().removeprefix("train."), [item.strip() for item in value[1:-1].split(",")] if is_list else value


def _learnt(learner: "Learner", known: set[str]) -> str:
    assert learner.facts
    task, facts = learner.method.tasks[-1], learner.facts
    line = f"Learnt {_counted(facts.rows, 'row')} with {learner.method.name} on {learner.setup.model.name}"
    if task.grows:
        line += f". Labels: {len(set(task.labels) - known):,} new, {len({*known, *task.labels}):,} in all"
    else:
        line += f", as task {task.name!r}"
    return line + (f". Texts shortened: {facts.shortened_rows:,}" if facts.shortened_rows else "")


def _how_it_did(result: "HeldOut | None", share: float) -> str:
    if result is None:
        return "Not scored: " + ("too few rows to hold any out" if share else "--held-out is 0")
    return f"Held-out {title_of(result.metric)}: {result.score:.1f}, on {_counted(result.rows, 'new row')}"


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
