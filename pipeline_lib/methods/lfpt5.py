"""LFPT5 (Qin and Joty, 2022): one soft prompt learns to solve tasks and to write their examples, which it replays.

L = (1 − λ_KD) (CE_task + λ_LM CE_generation) + λ_KD Σ_pseudo KL(previous prompt ‖ prompt)
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from pipeline_lib.methods.base import Item, Lesson, Method, State, Term
from pipeline_lib.methods.deferred import torch
from pipeline_lib.methods.parts.lfpt5_format import (
    decode_examples,
    ending_texts,
    example_row,
    example_trigger,
    parse_example,
)
from pipeline_lib.methods.parts.pseudo import write_texts
from pipeline_lib.methods.parts.teachers import Recording
from pipeline_lib.modeling.adaptation import Adaptation
from pipeline_lib.spec.schema import FirstDefault

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline_lib.data.tokenization import TokenRow

_COMMON_TOKENS = 5000
_TOP_K = 64


class Lfpt5(Method):
    name = "lfpt5"
    title = "LFPT5"
    revision = 3
    learning_rates: ClassVar = {"t5": 8.0, "llama": 0.03}
    is_elementwise = False
    adds_rows = True
    needs_labels = "needs labels to filter the examples that it generates for replay"

    class Settings(Method.Settings):
        prompt_tokens: Annotated[int, FirstDefault(300)] = Field(default=40, ge=1, le=1024)
        """The length of the one prompt."""
        decoder_prompt: Annotated[Literal["before", "after"], FirstDefault("after")] = "before"
        """Where a decoder reads the prompt, relative to its input. An encoder always reads it after."""
        later_rate_factor: Annotated[PositiveFloat, FirstDefault(1.0)] = 0.2
        """Multiplies the rate after the first task, whose large steps would wipe out what the prompt has learnt."""
        generation_weight: Annotated[NonNegativeFloat, FirstDefault(0.25)] = 1.0
        """λ_LM, the weight of learning to write examples."""
        distillation_weight: Annotated[float, FirstDefault(0.01)] = Field(default=0.2, ge=0, lt=1)
        """λ_KD, the weight of agreeing with the previous prompt on pseudo-samples."""
        pseudo_attempts: Annotated[int, FirstDefault(64)] = Field(default=192, ge=0, le=10_000)
        """Texts sampled for each earlier task."""
        pseudo_per_class: Annotated[NonNegativeInt, FirstDefault(2)] = 4
        """The most that are kept for each class."""
        pseudo_choice: Annotated[Literal["likeliest", "first"], FirstDefault("first")] = "likeliest"
        """Which are kept: those whose label the previous prompt finds likeliest, or the first that are written."""
        pseudo_tokens: Annotated[int, FirstDefault(128)] = Field(default=32, ge=16, le=1024)
        """The longest example that the prompt learns to write, with its label. Sampling stops at twice as many."""
        repetition_penalty: Annotated[float, FirstDefault(2.5)] = Field(default=1.0, ge=1)
        """The penalty on sampling a token again; 1 is none."""

    def soft_tokens(self, tasks: int) -> int:
        return self.settings.prompt_tokens

    def tokens_to_answer(self, prompt_tokens: float) -> float:
        return prompt_tokens + self.settings.prompt_tokens

    def begin_task(self, lesson: Lesson) -> None:
        self.train_weights("prompt", self.state["prompt"] if "prompt" in self.state else self._first_prompt(lesson))
        pseudo, usable = lesson.agreed(self._pseudo_samples())
        self.pseudo = {item: index for index, item in enumerate(pseudo)}
        self.recorded = Recording(self, self.encode(pseudo), coarse=[False] * len(pseudo))
        if len(self.tasks) > 1:
            self.counts |= {
                "pseudo_attempts": self.settings.pseudo_attempts * len(self.tasks[:-1]),
                "pseudo_usable": usable,
                "pseudo_samples": len(pseudo),
                "earlier_classes": sum(len(task.labels) for task in self.tasks[:-1]),
                "classes_covered": len({(item.task.name, item.example.label) for item in pseudo}),
            }

    def training_items(self, lesson: Lesson) -> list[Item]:
        return [*lesson.items, *self.pseudo]

    def optimiser(self, groups: list[dict[str, Any]], weight_decay: float) -> torch.optim.Optimizer:
        from transformers.optimization import Adafactor  # PyTorch's has no fixed rate

        rate = self.learning_rate * (self.settings.later_rate_factor if len(self.tasks) > 1 else 1)
        return Adafactor(groups, lr=rate, weight_decay=weight_decay, scale_parameter=False, relative_step=False)

    def terms(self, batch: Sequence[Item], step: int) -> dict[str, Term]:
        writing, distilling = self.settings.generation_weight, self.settings.distillation_weight
        pseudo = [item for item in batch if item in self.pseudo]
        taught = self.recorded.of([self.pseudo[item] for item in pseudo])
        return {
            "ce": Term(self.encode(batch), 1 - distilling),
            "generation": Term([self._generation_view(item) for item in batch if writing], (1 - distilling) * writing),
            # Without dropout it is zero until the prompt drifts, and so adds no noise to the new task's gradient.
            "distillation": Term(self.encode(pseudo), distilling, taught, is_mean=False, with_dropout=False),
        }

    def adapt(self, state: State, rows: Sequence[TokenRow], task: int) -> Adaptation:
        if self.model.family == "llama" and self.settings.decoder_prompt == "before":
            # Read last, the prompt hides what is asked for, and the model answers a trigger with a bare label.
            return Adaptation(prompt_before=state["prompt"])
        return Adaptation(prompt_after=state["prompt"])

    def _first_prompt(self, lesson: Lesson) -> Tensor:
        """A row for the kind of task, its name and each label; then tokens that are common in its texts."""
        table, task, length = self.model.embedding, self.tasks[-1], self.settings.prompt_tokens
        phrases = ("sentence classification", task.name, *task.labels)
        named = torch.stack([table[self.tokenizer.tokens(phrase)].float().mean(0) for phrase in phrases])
        counts = Counter(token for row in self.encode(lesson.items) for token in row.text.tolist())
        common = [token for token, _ in counts.most_common(_COMMON_TOKENS)] or [self.tokenizer.end_token]
        drawn = [common[index] for index in torch.randperm(len(common), generator=self.generator("prompt"))]
        return torch.cat([named, table[list(islice(cycle(drawn), length))]])[:length]

    def _generation_view(self, item: Item) -> TokenRow:
        return example_row(self.tokenizer, item.task, item.example, self.settings.pseudo_tokens)

    def _pseudo_samples(self) -> tuple[list[Item], int]:
        """Those that are replayed, and the number that were usable. The prompt is as the last task left it."""
        settings = self.settings
        tasks = [task for task in self.tasks[:-1] for _ in range(settings.pseudo_attempts)]
        texts = write_texts(
            self,
            tasks,
            top_k=_TOP_K,
            max_tokens=2 * settings.pseudo_tokens,  # a prompt cannot count, so it often ends later than it was taught
            repetition_penalty=settings.repetition_penalty,
            ask=example_trigger,
            steer=partial(ending_texts, self.tokenizer, settings.pseudo_tokens),
            read=decode_examples,
        )
        by_class: dict[tuple[str, str], list[Item]] = defaultdict(list)
        for number, (task, written) in enumerate(zip(tasks, texts, strict=True)):
            if example := parse_example(task, written, number):
                by_class[task.name, example.label].append(Item(task, example))
        kept = [item for items in by_class.values() for item in self._choose(items)]
        return kept, sum(map(len, by_class.values()))

    def _choose(self, items: list[Item]) -> list[Item]:
        """Of one class. A small model's written label often does not fit its text, which the task view can tell."""
        count = self.settings.pseudo_per_class
        if self.settings.pseudo_choice == "first" or len(items) <= count:
            return items[:count]
        rows = self.encode(items)
        read = zip(rows, self.target_log_probs(rows, self.state), strict=True)
        likelihoods = torch.stack([log_probs[range(len(row.target)), row.target].sum() for row, log_probs in read])
        return [items[index] for index in likelihoods.topk(count).indices.tolist()]
