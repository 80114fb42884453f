"""A model and a method that learn tasks one after another. It knows nothing of plans or stores."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, Self, get_args

import torch

from pipeline_lib.data.encoder_tokenization import open_tokenizer
from pipeline_lib.data.examples import ExampleSet, spelt_alike
from pipeline_lib.data.in_memory import (
    Text,
    examples_from,
    format_texts,
    refuse_unlearnable,
    task_to_answer,
    written_examples_from,
)
from pipeline_lib.data.model_config import model_family
from pipeline_lib.data.model_files import model_revision, obtain_model
from pipeline_lib.data.own import hold_out
from pipeline_lib.engine.answering import Answer, answer_texts
from pipeline_lib.engine.base_model import base_model_folder
from pipeline_lib.engine.checkpoints import may_be_replaced, read_history, read_state, write_checkpoint
from pipeline_lib.engine.devices import MIXED, Devices, open_devices
from pipeline_lib.engine.lesson import TaskLesson, Workspace
from pipeline_lib.engine.loop import Entry
from pipeline_lib.engine.predictions import Prediction, as_predictions, way_to_answer
from pipeline_lib.engine.progress import Progress
from pipeline_lib.engine.saved import Saved, find_saved
from pipeline_lib.errors import UserError, unknown
from pipeline_lib.methods.base import Item, Method
from pipeline_lib.modeling.backbone import Backbone
from pipeline_lib.modeling.checks import check_model
from pipeline_lib.modeling.encoder import Encoder
from pipeline_lib.modeling.loading import load_backbone
from pipeline_lib.modeling.processor import has_fast_bf16
from pipeline_lib.scoring.metrics import row_scores
from pipeline_lib.spec.models import naming_model
from pipeline_lib.spec.records import ERASED_NOTE, StageRecord, TaskFacts
from pipeline_lib.spec.settings import Compute, Device, Precision
from pipeline_lib.spec.setups import FOR_ENCODERS, FOR_LANGUAGE_MODELS, make_setup
from pipeline_lib.spec.stages import Setup
from pipeline_lib.spec.task import ANSWER_TOKENS, Answers, Task, is_ranked

_MOST_HELD_OUT = 1000


class HeldOut(NamedTuple):
    """How a task was done on new rows that had not been learnt."""

    rows: int
    metric: str
    score: float
    """From 0 to 100."""


class Learner:
    """Learns tasks from examples in memory, predicts, and saves to or loads from a folder. See docs/api.md."""

    method: Method
    history: list[Entry]
    """What was logged at each update of the last task."""
    facts: TaskFacts | None
    _samples: list[ExampleSet]

    def __init__(self, model: str | Path, method: str | Mapping[str, Any] | None = None, **settings: Any) -> None:
        """`method` is an item of an experiment's `methods`, and `settings` are keys such as `train` and `seed`."""
        setup = make_setup(model, method or FOR_LANGUAGE_MODELS, settings)
        folder = obtain_model(setup.model, setup.model.revision or "main")
        if not method and model_family(folder) == "encoder":
            setup = make_setup(model, FOR_ENCODERS, settings)
        with naming_model(setup.model):
            check_model(setup.method.build(), folder, setup.train, setup.max_answer_tokens or ANSWER_TOKENS, tasks=1)
        self._start(setup, folder, open_devices(setup.device, setup.train.precision, alone=True))

    @classmethod
    def of(cls, setup: Setup, model_folder: Path, devices: Devices, backbone: Backbone | None = None) -> Self:
        """For callers that have settled the model and the devices themselves."""
        learner = cls.__new__(cls)
        learner._start(setup, model_folder, devices, backbone)
        return learner

    @classmethod
    def load(
        cls,
        folder: str | Path,
        *,
        model: str | Path | None = None,
        device: Device = "auto",
        plugins: Sequence[str | Path] = (),
        compute: Mapping[str, Any] | None = None,
    ) -> Self:
        """What `save` wrote, or a stage of an experiment. `model` says where the model is, if it has moved."""
        saved = find_saved(Path(folder), str(model) if model else None, tuple(map(Path, plugins)))
        # The micro-batches decide which dropout masks are drawn, so going on as before takes the saved ones.
        layout = saved.record.stage.compute if compute is None else Compute.parse(dict(compute), "compute")
        return cls.open(saved, device, compute=layout)

    @classmethod
    def open(
        cls, saved: Saved, device: Device, precision: Precision | None = None, compute: Compute | None = None
    ) -> Self:
        if device not in get_args(Device):
            raise UserError(unknown("device", device, get_args(Device)))
        setup = saved.record.stage.model_copy(update={"compute": compute or Compute(), "device": device})
        folder = base_model_folder(saved.checkpoint, saved.record, saved.model)
        devices, machine = open_devices(device, precision or setup.train.precision, alone=True), saved.record.machine
        # A run keeps its precision, except that a GPU's bf16 would be slow on a CPU.
        if not precision and devices.device.type == machine.device == "cpu":
            devices = open_devices(device, machine.precision, alone=True)
        learner = cls.of(setup, folder, devices)
        learner.restore(saved.checkpoint, saved.record)
        return learner

    @property
    def tasks(self) -> dict[str, Task]:
        """The tasks learnt, oldest first."""
        return {task.name: task for task in self.method.tasks}

    def learn(
        self,
        texts: Iterable[Text],
        labels: Iterable[object] | None = None,
        task: str | None = None,
        instruction: str | None = None,
        *,
        targets: Iterable[str | Sequence[str]] | None = None,
        held_out: float = 0.2,
    ) -> HeldOut | None:
        """Learn one task from `labels`, or from written `targets`, and say how it did on new rows that it had not seen.

        Without a name, the labels join one growing set that `predict` needs no task for.
        """
        if labels is not None and targets is None:
            rows = examples_from(texts, labels, task, instruction, self.method.tasks)
        elif targets is not None and labels is None:
            rows = written_examples_from(texts, targets, task, instruction, self.method.tasks)
        else:
            raise UserError("learn needs either labels or, for written answers, targets=")
        return self.learn_rows(rows, held_out)

    def learn_rows(self, rows: ExampleSet, held_out: float = 0.2, *, shows_progress: bool = False) -> HeldOut | None:
        """Unless the method can leave rows out by itself, a copy first learns all but the share `held_out`."""
        method, workspace = self.method, Workspace(shows_progress)
        if not (isinstance(held_out, int | float) and 0 <= held_out < 1):
            raise UserError(f"the share of rows to hold out must be at least 0 and less than 1, not {held_out!r}")
        if method.is_joint and len(self._samples) < len(self.tasks):
            raise UserError(
                f"{method.title} trains on the rows of all tasks so far, but a saved folder does not store them, so it "
                "cannot continue from one. Learn all the tasks with one Learner, or in one experiment"
            )
        refuse_unlearnable(method, rows.task, method.tasks, may_stay_alone=True)
        [rows] = spelt_alike([rows], method.tasks)
        texts, answers = [row.text for row in rows.examples], [row.label for row in rows.examples]
        self.check(rows.task, texts, learnt=False, answers=answers)
        if noise := method.noise:
            from pipeline_lib.data.augment import with_noise
            from pipeline_lib.data.wordnet import fetch_wordnet

            fetch_wordnet(None)
            rows = with_noise(rows, noise, self.setup.seed, None)
        result = self._trial(rows, held_out, workspace) if held_out and not method.leaves_rows_out else None
        self.learn_examples([*self._samples, rows], workspace)
        if held_out and method.leaves_rows_out and (counts := self.method.counts):
            return HeldOut(int(counts["left_out_rows"]), "accuracy", counts["left_out_accuracy"])
        return result

    def _trial(self, rows: ExampleSet, share: float, workspace: Workspace) -> HeldOut | None:
        try:
            parts = hold_out(rows, min(share, _MOST_HELD_OUT / len(rows.examples)), rows.task.name)
        except UserError:  # no label has two different texts
            return None
        trial, scored = copy(self), parts["test"].among(self.method.tasks)
        trial.learn_examples([*self._samples, parts["train"]], workspace)
        title = "held-out rows" if workspace.shows_progress else None
        answers = trial.answer(scored.task, [example.text for example in scored.examples], title)
        metric = "rouge_l" if rows.task.is_written else "accuracy"
        return HeldOut(len(answers), metric, fmean(row_scores(metric, scored, [answer.text for answer in answers])))

    def learn_examples(self, samples: Sequence[ExampleSet], workspace: Workspace | None = None) -> None:
        """One task's rows or, for a joint method, those of every task so far. A failure changes nothing."""
        samples = spelt_alike(samples, () if self.method.is_joint else self.method.tasks)
        method = self.next_method(samples)
        items = [Item(sample.task, example) for sample in samples for example in sample.examples]
        lesson, started = TaskLesson(items, self.setup, self.devices, workspace), time.perf_counter()
        device = self.devices.device
        with torch.random.fork_rng([device] if device.type == "cuda" else []):  # training seeds the global generator
            history = lesson.teach(method)
        seconds, own = lesson.earlier_seconds + time.perf_counter() - started, samples[-1]
        shortened = method.shortened(own.task, [example.text for example in own.examples])
        self.method, self.history, self._samples = method, history, list(samples) if method.is_joint else []
        self.facts = TaskFacts(
            without_texts_of=method.notes.get(ERASED_NOTE, ()),
            counts=method.counts,
            origin=own.origin,
            rows=len(own.examples),
            rows_seen=len(own.examples) if method.leaves_rows_out else lesson.seen[own.task.name],
            shortened_rows=sum(shortened),
            updates=len(history),
            learning_rate=method.learning_rate,
            trainable_parameters=sum(method.state[name].numel() for name in method.trainable),
            seconds=seconds,
            machine=self.devices.describe(),
        )

    def next_method(self, samples: Sequence[ExampleSet]) -> Method:
        """The method before it learns these rows. As between two jobs, only its state and notes carry over."""
        earlier = self.method
        if earlier.is_joint:
            return self._attached([sample.task for sample in samples])
        method = self._attached([*earlier.tasks, samples[-1].task])
        method.state = {name: tensor.clone() for name, tensor in sorted(earlier.state.items())}
        method.notes = json.loads(json.dumps(earlier.notes))
        return method

    def predict(self, texts: Iterable[Text], task: str | None = None) -> list[str]:
        """Each text's label, or the model's own words where they are no label of the task.

        Where the task has several fields, a text is a sequence with one string for each.
        """
        return [prediction.answer or "" for prediction in self.predict_with_confidence(texts, task)]

    def predict_with_confidence(
        self, texts: Iterable[Text], task: str | None = None, *, top: int = 1, min_confidence: float = 0.0
    ) -> list[Prediction]:
        """As `predict`, with each text's `top` labels as far as they reach `min_confidence`."""
        chosen = task_to_answer(self.method.tasks, task)
        return self.predictions(chosen, format_texts(chosen, texts), top, min_confidence)

    def predictions(
        self, task: Task, texts: Sequence[str], top: int, min_confidence: float, progress: str | None = None
    ) -> list[Prediction]:
        """For formatted texts."""
        way = way_to_answer(task, top, min_confidence)
        self.check(task, texts, learnt=True)
        return as_predictions(task, self.answer(task, texts, progress, way, top), min_confidence)

    def answer(
        self,
        task: Task,
        texts: Sequence[str],
        progress: str | None = None,
        answers: Answers | None = None,
        top: int = 1,
    ) -> list[Answer]:
        """The answers to formatted texts, with progress lines under the title `progress` if there is one."""
        lines = Progress(progress or "", len(texts), enabled=bool(progress) and self.devices.is_main)
        task, limit = task.among(self.method.tasks), task.answer_limit(self.setup.max_answer_tokens)
        top = top if is_ranked(task, answers or self.setup.answers) else 0
        return answer_texts(self.method, task, texts, limit, self.devices, lines.show, top)

    def check(self, task: Task, texts: Sequence[str], *, learnt: bool, answers: Sequence[str] = ()) -> None:
        """Refuse a task that this model cannot read or write."""
        with naming_model(self.setup.model):
            limit = task.answer_limit(self.setup.max_answer_tokens)
            self.tokenizer.check(task, limit, texts, learnt=learnt, answers=answers)

    def save(self, folder: str | Path) -> None:
        """Write a checkpoint into a new or empty folder, or in place of an earlier checkpoint."""
        setup, folder = self.setup, Path(folder).resolve()
        if folder.exists() and not may_be_replaced(folder):
            raise UserError(f"{folder} holds files that are not part of a checkpoint. Choose a new or empty folder")
        plain = {key: getattr(setup, key) for key in Setup.model_fields}
        if setup.model.is_folder:  # so that it is found from any working folder
            plain["model"] = setup.model.model_copy(update={"name": str(self.model_folder.resolve())})
        self.write(folder, Setup(**plain))

    def write(self, folder: Path, setup: Setup, previous: Path | None = None) -> None:
        """Frozen blocks are shared with the checkpoint `previous`, which this one continued."""
        if self.facts is None:
            raise UserError("nothing has been learnt yet, so there is nothing to save")
        method, revision = self.method, model_revision(setup.model, self.model_folder)
        about = {"stage": setup, "tasks": method.tasks, "model_revision": revision, "notes": method.notes}
        write_checkpoint(folder, method.state, self.history, previous, **about, **dict(self.facts))

    def restore(self, checkpoint: Path, record: StageRecord) -> None:
        self.method = self._attached(record.tasks)
        self.method.state, self.method.notes = read_state(checkpoint, self.devices.device), record.notes
        self.history = read_history(checkpoint)
        self.facts = TaskFacts(**{key: getattr(record, key) for key in TaskFacts.model_fields})

    def _start(self, setup: Setup, model_folder: Path, devices: Devices, backbone: Backbone | None = None) -> None:
        self.setup, self.model_folder, self.devices = setup, model_folder, devices
        self.tokenizer = open_tokenizer(model_folder, setup.train.max_source_tokens, chat_template=setup.chat_template)
        self.backbone = backbone or load_backbone(
            model_folder,
            devices.device,
            devices.dtype,
            quantization=setup.train.quantization,
            micro_batch_tokens=setup.compute.micro_batch_tokens,
            gradient_checkpointing=setup.compute.gradient_checkpointing,
        )
        self.devices = devices.fitted_to(self.backbone)
        if isinstance(self.backbone, Encoder) and self.devices.precision == MIXED and has_fast_bf16():
            self.backbone.round_to_bf16()
        self.method = self._attached([])
        self.history, self.facts, self._samples = [], None, []

    def _attached(self, tasks: Sequence[Task]) -> Method:
        method = self.setup.method.build()
        if not isinstance(method, Method):
            raise UserError(f"method {method.name} must derive from pipeline_lib.methods.base.Method")
        method.attach(self.backbone, self.tokenizer, tasks, self.setup.seed)
        return method
