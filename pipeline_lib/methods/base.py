"""The hooks that a method may override. The loop calls them in the order in which they stand here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar

from pydantic import PositiveFloat

from pipeline_lib.methods.deferred import torch
from pipeline_lib.modeling.adaptation import Adaptation
from pipeline_lib.spec.declaration import Declaration
from pipeline_lib.spec.identity import stream_seed
from pipeline_lib.spec.schema import Schema

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline_lib.data.examples import Example
    from pipeline_lib.data.tokenization import PromptTokenizer, TokenRow
    from pipeline_lib.methods.parts.teachers import TopTokens
    from pipeline_lib.modeling.backbone import Backbone
    from pipeline_lib.spec.settings import Training
    from pipeline_lib.spec.task import Task

State = Mapping[str, "Tensor"]
_Value = TypeVar("_Value")


@dataclass(frozen=True, eq=False)
class Item:
    """A training example with its task."""

    task: Task
    example: Example


@dataclass(frozen=True)
class Term:
    """A loss that needs a pass through the model: cross-entropy on the rows' targets, or KL(teacher ‖ model)."""

    rows: Sequence[TokenRow]
    weight: float = 1.0
    teacher: Sequence[Tensor | TopTokens] | None = None
    """For each row, log-probabilities (target tokens, vocabulary), or only those of the likeliest tokens."""
    is_mean: bool = True
    """Whether it is averaged over target tokens, rather than summed."""
    with_dropout: bool = True
    """If not, its rows pass without dropout, whatever `train.dropout` says."""
    spared: Sequence[Sequence[tuple[int, int]]] | None = None
    """For each row, places in its target, each with a token that cross-entropy leaves out of the softmax there."""


@dataclass(frozen=True)
class Penalty:
    """A loss on the weights alone. Its value is logged before the weight is applied."""

    value: Tensor
    weight: float


class Lesson(Protocol):
    """What the engine offers a method while one task is learnt."""

    items: list[Item]
    """The task's own training examples; for a joint method, those of all tasks so far."""
    train: Training
    steps: int
    """The updates that this task gets."""

    def fit(self, helper: Method, items: Sequence[Item], steps: int) -> None:
        """Train another attached method, such as a generator, with the same loop."""

    def agreed(self, value: _Value) -> _Value:
        """The first rank's value, for anything in which rounding could make the ranks differ."""

    def once(self, name: str, determined_by: object, compute: Callable[[], Any]) -> Any:
        """Compute a JSON value once for this model, seed and `train`, and share it between orders and jobs."""


class Method(Declaration):
    is_elementwise: ClassVar[bool] = True
    """Whether its optimiser treats each weight alone, so that ZeRO may shard it."""

    class Settings(Schema):
        learning_rate: PositiveFloat | None = None
        """By default the method's own rate for the model's family."""

    def attach(self, model: Backbone, tokenizer: PromptTokenizer, tasks: Sequence[Task], seed: int) -> None:
        self.model, self.tokenizer, self.seed = model, tokenizer, seed
        self.tasks = list(tasks)
        """All tasks so far; the last is the current one."""
        self.state: dict[str, Tensor] = {}
        """Every tensor that the method keeps. With `notes`, it is the checkpoint."""
        self.notes: dict[str, Any] = {}
        """JSON values that the method keeps."""
        self.trainable: list[str] = []
        """The names in `state` that this task trains."""
        self.counts: dict[str, float] = {}
        """Figures about this stage, for the report."""
        self._shortened: dict[tuple[str, str], bool] = {}

    def begin_task(self, lesson: Lesson) -> None:
        """Create this task's weights with `train_weights`. Like `end_task`, it runs under `torch.no_grad`."""

    def training_items(self, lesson: Lesson) -> list[Item]:
        """The pool from which batches are drawn."""
        return lesson.items

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": [self.state[name] for name in self.trainable]}]

    def optimiser(self, groups: list[dict[str, Any]], weight_decay: float) -> torch.optim.Optimizer:
        return torch.optim.AdamW(groups, lr=self.learning_rate, weight_decay=weight_decay)

    def rate_factor(self, step: int, steps: int) -> float:
        """The schedule of the learning rate; `step` counts from 0."""
        return 1.0

    def training_state(self, step: int) -> State:
        """The state that this update's passes see. Gradients flow back through whatever is done to it here."""
        return self.state

    def terms(self, batch: Sequence[Item], step: int) -> dict[str, Term]:
        return {"ce": Term(self.encode(batch))}

    def adapt(self, state: State, rows: Sequence[TokenRow], task: int) -> Adaptation:
        """How the model is changed for these rows. Read weights from `state`, which may be noisy, not `self.state`.

        `task` indexes `tasks`: the true task if the method needs it, else its router's choice, else the last.
        """
        return Adaptation()

    def penalties(self, step: int) -> dict[str, Penalty]:
        return {}

    def penalties_outside_norm(self) -> set[str]:
        """The penalties whose gradients do not count towards `train.max_grad_norm`, and so never shrink the others.

        They shrink by the same factor as the others, or else clipping would change their weight in the loss.
        """
        return set()

    def gauges(self) -> dict[str, Tensor]:
        """Further figures to log at each update, each under its own name."""
        return {}

    def end_task(self, lesson: Lesson) -> None:
        """Remember what later tasks and prediction need."""

    def route(self, rows: Sequence[TokenRow]) -> list[int] | None:
        """The task that the method's router favours for each row, if it has a router."""
        return None

    def classify(self, task: Task, texts: Sequence[str]) -> Tensor | None:
        """(texts, task.labels): each label's confidence, if the method classifies without asking the model to write."""
        return None

    def rows_to_read(self, task: Task, texts: Sequence[str]) -> list[TokenRow]:
        """A method whose `classify` reads a text in another form gives that form here, for `shortened`."""
        return self.tokenizer.rows(task, texts)

    def shortened(self, task: Task, texts: Sequence[str]) -> list[bool]:
        """Which of these texts it cannot read whole. Those that `encode` has met are not tokenised again."""
        known = self._shortened
        unread = [text for text in texts if (task.name, text) not in known]
        fresh = dict(zip(unread, self.rows_to_read(task, unread), strict=True))
        return [fresh[text].shortened if text in fresh else known[task.name, text] for text in texts]

    def prediction_states(self) -> list[State]:
        """Answers follow the mean of the distributions that these states give."""
        return [self.state]

    # Tools for the hooks

    @property
    def learning_rate(self) -> float:
        return self.settings.learning_rate or self.learning_rates.get(self.model.family, 0.0)

    def seed_for(self, *purpose: str | int) -> int:
        return stream_seed(self.seed, self.tasks[-1].name, len(self.tasks), *purpose)

    def generator(self, *purpose: str | int) -> torch.Generator:
        """A random stream on the CPU that is the same for every method and every rank."""
        return torch.Generator().manual_seed(self.seed_for(*purpose))

    def uniform(self, shape: Sequence[int], bound: float, *purpose: str) -> Tensor:
        return torch.empty(shape).uniform_(-bound, bound, generator=self.generator(*purpose)).to(self.model.device)

    def train_weights(self, name: str, start: Tensor) -> None:
        self.state[name] = start.detach().to(self.model.device, torch.float32, copy=True).contiguous()
        self.trainable.append(name)

    def encode(self, items: Sequence[Item]) -> list[TokenRow]:
        rows: dict[Item, TokenRow] = {}
        for task in {item.task.name: item.task for item in items}.values():
            own = [item for item in items if item.task.name == task.name]
            texts, labels = [item.example.text for item in own], [item.example.label for item in own]
            rows.update(zip(own, self.tokenizer.rows(task, texts, labels), strict=True))
        self._shortened.update(((item.task.name, item.example.text), row.shortened) for item, row in rows.items())
        return [rows[item] for item in items]

    def target_log_probs(self, rows: Sequence[TokenRow], state: State, **changes: Any) -> list[Tensor]:
        """Each row's log-probabilities along its target, no dropout or gradient. `changes` edit the adaptation."""
        return self.along_targets(rows, state, lambda log_probs: log_probs, **changes)

    def along_targets(
        self, rows: Sequence[TokenRow], state: State, keep: Callable[[Tensor], _Value], **changes: Any
    ) -> list[_Value]:
        """What `keep` makes of each row's `target_log_probs`, of which only one micro-batch's are held at a time."""
        found: dict[int, _Value] = {}
        last = len(self.tasks) - 1
        with torch.no_grad():
            extra_tokens = self.adapt(state, rows[:1], last).prompt_tokens if rows else 0
            for batch in self.model.micro_batches(rows, extra_tokens, training=True):
                part = [rows[index] for index in batch]
                logits = self.model.forward(part, replace(self.adapt(state, part, last), **changes)).logits
                by_row = logits.float().log_softmax(-1).split([len(row.target) for row in part])
                found.update(zip(batch, map(keep, by_row), strict=True))
        return [found[index] for index in range(len(rows))]

    def example_gradients(self, items: Sequence[Item]) -> Iterator[dict[str, Tensor]]:
        """For each item, the gradient of its answer's negative log-likelihood by every trainable weight.

        It is taken without dropout, changes nothing, and works in every hook.
        """
        leaves = {name: self.state[name].detach().requires_grad_() for name in self.trainable}
        for row in self.encode(items):
            with torch.enable_grad():
                logits = self.model.forward([row], self.adapt(self.state | leaves, [row], len(self.tasks) - 1)).logits
                target = torch.tensor(row.target, device=logits.device)
                loss = torch.nn.functional.cross_entropy(logits.float(), target, reduction="sum")
                gradients = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)
            yield dict(zip(leaves, gradients, strict=True))


class Modifier(Method):
    """A mixin that stands in front of a host. Its hooks call `super()` to reach the host's."""

    is_modifier = True
    Settings = Declaration.Settings  # type: ignore[assignment]

    @classmethod
    def refuses(cls, other: type[Declaration]) -> str | None:
        if not other.is_modifier and not other.learning_rates:
            return f"{other.name} trains nothing, so {cls.name} has nothing to change"
        return None


class Retainer(Modifier):
    """A modifier that works against forgetting, and so needs a host that can forget."""

    @classmethod
    def refuses(cls, other: type[Declaration]) -> str | None:
        if other.is_joint:
            return f"{other.name} already trains on every earlier row, so {cls.name} has nothing to add"
        if other.isolates_tasks:
            return (
                f"{other.name} answers earlier tasks with frozen weights, which {cls.name} cannot affect. Leave out "
                f"+{cls.name}, or choose another host"
            )
        return super().refuses(other)
