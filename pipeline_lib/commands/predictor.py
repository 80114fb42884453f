"""A stage or a PEFT adapter, loaded on this machine and ready to answer."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline_lib.commands.base_model import base_model_folder, repository
from pipeline_lib.commands.selection import MAX_ANSWER_TOKENS, SavedStage, choose_task
from pipeline_lib.data.answers import normalise
from pipeline_lib.data.codec import Codec
from pipeline_lib.data.model_files import obtain_model
from pipeline_lib.data.tables import Row
from pipeline_lib.data.user_texts import format_row
from pipeline_lib.engine.answering import Answer, answer_texts
from pipeline_lib.engine.assembly import assemble
from pipeline_lib.engine.devices import Devices, open_devices
from pipeline_lib.engine.progress import Progress
from pipeline_lib.errors import UserError
from pipeline_lib.methods.base import Method
from pipeline_lib.spec.models import resolve_model
from pipeline_lib.spec.settings import Compute, Device, Precision, Training
from pipeline_lib.spec.task import Task


@dataclass(frozen=True)
class Predictor:
    method: Method
    devices: Devices
    max_answer_tokens: int = MAX_ANSWER_TOKENS

    @property
    def tasks(self) -> dict[str, Task]:
        """The tasks learnt, oldest first."""
        return {task.name: task for task in self.method.tasks}

    def predict(self, texts: Iterable[str | Sequence[str]], task: str | None = None) -> list[str]:
        """Each text's label, or the model's own words where they are no label of the task.

        Where the task has several fields, a text is a sequence with one string for each.
        """
        if isinstance(texts, str):
            raise UserError("predict takes a list of texts, not one text")
        if hasattr(texts, "columns") or isinstance(texts, Mapping):  # iterating over these gives their columns' names
            raise UserError("predict takes a list of texts, not a table: pass a column, or its rows as tuples")
        chosen = choose_task(self.method.tasks, task)
        formatted = [_format(chosen, number, text) for number, text in enumerate(texts, 1)]
        return as_labels(chosen, self.answer(chosen, formatted))

    def answer(self, task: Task, texts: Sequence[str], *, show_progress: bool = False) -> list[Answer]:
        self.method.codec.check(task, self.max_answer_tokens)
        progress = Progress(task.name, len(texts), enabled=show_progress)
        return answer_texts(self.method, task, texts, self.max_answer_tokens, self.devices, progress.show)


def _format(task: Task, number: int, text: object) -> str:
    cells = tuple(text) if isinstance(text, Iterable) and not isinstance(text, str | Mapping) else (text,)
    strings = tuple(cell for cell in cells if isinstance(cell, str))
    if not len(strings) == len(cells) == len(task.fields):
        fields = ", ".join(field.name for field in task.fields)
        raise UserError(f"texts, row {number}: task {task.name!r} needs one string for each of: {fields}")
    return format_row(task, Row(number, strings), "texts")


def as_labels(task: Task, answers: Iterable[Answer]) -> list[str]:
    labels = {normalise(label): label for label in task.labels}
    return [labels.get(normalise(answer.text), answer.text) for answer in answers]


def open_stage(saved: SavedStage, device: Device, precision: Precision | None = None) -> Predictor:
    # How work was laid out on the devices that trained it says nothing about this one.
    stage = saved.record.stage.model_copy(update={"compute": Compute()})
    folder = base_model_folder(saved)
    devices = open_devices(device, precision or stage.train.precision, alone=True)
    method = assemble(stage, saved.record.tasks, folder, devices, saved.checkpoint)
    return Predictor(method, devices, saved.max_answer_tokens)


def open_adapter(
    folder: Path, model: str | None, tasks: Sequence[Task], device: Device, max_source_tokens: int | None
) -> Predictor:
    from pipeline_lib.engine.peft_format import CONFIG_FILE, load_adapted, read_config

    if not (folder / CONFIG_FILE).is_file():
        raise UserError(f"{folder} is neither a PEFT adapter, with {CONFIG_FILE}, nor a finished stage")
    config = read_config(folder)
    named = config.base_model_name_or_path
    if not (model or named):
        raise UserError(f"{folder / CONFIG_FILE} names no base model: give --model")
    base = resolve_model(model or str(named))
    if named and repository(base) != named:
        print(f"Note: {folder / CONFIG_FILE} names {named} as its base model, not {base.name}", file=sys.stderr)
    model_folder = obtain_model(base, config.revision if base.name == named else None)
    devices = open_devices(device, "fp32", alone=True)
    codec = Codec(model_folder, max_source_tokens or Training().max_source_tokens)
    unchanged = Method(Method.Settings())
    unchanged.attach(load_adapted(model_folder, folder, devices.device), codec, tasks, seed=0)
    return Predictor(unchanged, devices)
