"""Recall: while a task is learnt, hold still what the model does for the earlier ones. It stores no example.

L = L_host + w KL(before ‖ now) + β mean over layers of ‖ΔW S‖² / ‖W S‖²

The KL is taken on the current task's texts, put into the earlier tasks' prompts. S Sᵀ sketches the second moment of the
inputs that a layer met on the earlier tasks. Batches of a growing set of labels share one prompt, so among them the
labels' names are rehearsed in place of the KL, and the host's loss spares the earlier labels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import TYPE_CHECKING, cast

from pydantic import Field, NonNegativeFloat, PositiveInt

from pipeline_lib.methods.base import Item, Lesson, Penalty, Retainer, Term
from pipeline_lib.methods.deferred import torch
from pipeline_lib.methods.lora import CURRENT, LoraMethod, blocks
from pipeline_lib.methods.parts.growing import EarlierLabels, name_rows
from pipeline_lib.methods.parts.moments import BlockInputs, input_moments, low_rank_sketch
from pipeline_lib.methods.parts.teachers import Recording
from pipeline_lib.spec.declaration import Declaration
from pipeline_lib.spec.schema import Schema

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline_lib.data.tokenization import TokenRow
    from pipeline_lib.spec.task import Task

SKETCH = "input_sketch"
_SKETCHED_ROWS = 64


class Recall(Retainer):
    name = "recall"
    title = "Recall"

    class Settings(Schema):
        recall_weight: NonNegativeFloat = 2.0
        """w, the weight of the KL under the earlier tasks' prompts, and of the names of a growing set of labels."""
        probes: PositiveInt = 200
        """Rows on which that KL is taken, spread evenly over the earlier tasks."""
        probe_share: float = Field(default=0.375, gt=0, le=4)
        """Probes in an update, as a share of the batch."""
        probe_tokens: PositiveInt = 48
        """The length to which a probe's text is cut."""
        probe_answer_tokens: PositiveInt = 16
        """How far a probe follows the model's own answer, under the prompt of a task of written answers."""
        drift_weight: NonNegativeFloat = 100.0
        """β, the weight of the change in the layers' outputs on the earlier tasks' inputs."""
        sketch_rank: int = Field(default=32, ge=1, le=256)
        """Input directions remembered for each layer, however many tasks there are."""
        cooldown: float = Field(default=0.5, ge=0, le=1)
        """The last share of a task's updates, over which the learning rate falls to zero."""

    @classmethod
    def refuses(cls, other: type[Declaration]) -> str | None:
        if reason := super().refuses(other):
            return reason
        if other.learning_rates and not other.uses_lora:
            return (
                f"{cls.name} regularises LoRA weights, and {other.name} has none. Choose a host that uses LoRA, such "
                "as inclora"
            )
        return None

    @property
    def idle_on_first_task(self) -> set[str]:
        probing = {"recall_weight", "probes", "probe_share", "probe_tokens", "probe_answer_tokens"}
        # A weight of 0 also skips the sketch.
        return super().idle_on_first_task | probing | ({"drift_weight"} if self.settings.drift_weight else set())

    def begin_task(self, lesson: Lesson) -> None:
        self.probes_at_once = math.ceil(self.settings.probe_share * lesson.train.batch_size)
        probes = self._draw_probes(lesson.items) if self.settings.recall_weight else []
        probes = probes[: self.probes_at_once * lesson.steps]  # a short task never reaches the others
        self.probes = self._answered(probes, lesson)
        self.recorded = Recording(self, self.probes, coarse=[task.is_written for task, _ in probes])
        self._meet_earlier_labels()
        super().begin_task(lesson)
        self.sketches = self._sketches_at_sites() if any(key.startswith(SKETCH) for key in self.state) else {}
        if self.sketches:
            self.outputs_before = self._block_outputs()  # not zero where the host goes on with an old block
            self.base_energies = {name: self._base_energies(name) for name in self.sketches}

    def rate_factor(self, step: int, steps: int) -> float:
        return super().rate_factor(step, steps) * min(1.0, (steps - step) / max(self.settings.cooldown * steps, 1))

    def terms(self, batch: Sequence[Item], step: int) -> dict[str, Term]:
        terms = super().terms(batch, step)
        if self.names:
            if "ce" in terms:
                terms["ce"] = self.earlier_labels.spared_in(terms["ce"])
            rows = [self.names[index] for index in self._turn(step, len(self.names))]
            terms["names"] = Term(rows, self.settings.recall_weight)
        if not self.probes:
            return terms
        turn = self._turn(step, len(self.probes))
        rows, recorded = [self.probes[index] for index in turn], self.recorded.of(turn)
        # With dropout the unchanged model would not minimise the KL, so the term would itself cause forgetting.
        return terms | {"recall": Term(rows, self.settings.recall_weight, recorded, with_dropout=False)}

    def penalties(self, step: int) -> dict[str, Penalty]:
        if not self.sketches:
            return super().penalties(step)
        shares = [
            (outputs - self.outputs_before[name]).square().sum((1, 2)) / self.base_energies[name]
            for name, outputs in self._block_outputs().items()
        ]
        return super().penalties(step) | {"drift": Penalty(torch.cat(shares).mean(), self.settings.drift_weight)}

    def end_task(self, lesson: Lesson) -> None:
        super().end_task(lesson)
        if not self.settings.drift_weight:
            return
        items = Random(self.seed_for("sketched rows")).sample(lesson.items, min(len(lesson.items), _SKETCHED_ROWS))
        host, generator = cast(LoraMethod, self), self.generator("sketch")
        for width, moments in input_moments(host, items).items():
            key = BlockInputs(host).key(SKETCH, width)
            moments /= moments.diagonal(dim1=1, dim2=2).sum(1)[:, None, None]  # so that every task weighs the same
            if key in self.state:
                moments.baddbmm_(self.state[key], self.state[key].mT)
            self.state[key] = low_rank_sketch(moments, self.settings.sketch_rank, generator)

    def _sketches_at_sites(self) -> dict[str, Tensor]:
        inputs = BlockInputs(cast(LoraMethod, self))
        by_width = {width: self.state[inputs.key(SKETCH, width)] for width in inputs.readers}
        return {name: inputs.at_sites(by_width, name) for name in inputs.widths}

    def _turn(self, step: int, rows: int) -> list[int]:
        return [(step * self.probes_at_once + index) % rows for index in range(self.probes_at_once)]

    def _meet_earlier_labels(self) -> None:
        task = self.tasks[-1]
        labels, own = task.among(self.tasks).labels, set(task.labels)
        self.names: list[TokenRow] = []
        if self.settings.recall_weight and (earlier := [label for label in labels if label not in own]):
            self.earlier_labels = EarlierLabels(self.tokenizer, task, earlier)
            # The new names too, or else a text that looks like a name would mean an earlier label.
            self.names = name_rows(self.tokenizer, task, Random(self.seed_for("names")).sample(labels, len(labels)))

    def _draw_probes(self, items: Sequence[Item]) -> list[tuple[Task, TokenRow]]:
        """The current task's texts, each under an earlier task's prompt and with any one label that it has."""
        random, settings, own = Random(self.seed_for("probes")), self.settings, self.tasks[-1].prompt("")
        # Under the current prompt a probe is a training row, and holding its answer would stop all learning.
        earlier = [task for task in self.tasks[:-1] if task.prompt("") != own]
        probes = []
        for task in earlier:
            count = math.ceil(settings.probes / len(earlier))
            texts = [item.example.text for item in random.choices(items, k=count)]
            labels = None if task.is_written else random.choices(task.labels, k=count)
            probes += [(task, row) for row in self.tokenizer.rows(task, texts, labels, settings.probe_tokens)]
        random.shuffle(probes)
        return probes

    def _answered(self, probes: Sequence[tuple[Task, TokenRow]], lesson: Lesson) -> list[TokenRow]:
        """A probe that has no label gets the start of the answer that the model now writes."""
        import numpy as np

        from pipeline_lib.modeling.generation import generate

        rows, end = [row for _, row in probes], self.tokenizer.end_token
        limits = {
            index: task.answer_limit(self.settings.probe_answer_tokens)
            for index, (task, _) in enumerate(probes)
            if task.is_written
        }
        for limit in sorted(set(limits.values())):
            members = [index for index, own in limits.items() if own == limit]
            written = generate(
                self.model,
                [rows[index] for index in members],
                lambda part: [self.adapt(self.state, part, len(self.tasks) - 1)],
                end_token=end,
                max_tokens=limit,
                usual_tokens=limit,
            )
            for index, tokens in zip(members, lesson.agreed(written), strict=True):
                rows[index] = replace(rows[index], target=np.array([*tokens, end][:limit]))
        return rows

    def _block_outputs(self) -> dict[str, Tensor]:
        scale = self.settings.lora_alpha / self.settings.rank
        return {
            name: block.B @ (scale * block.A @ self.sketches[name])
            for name, block in blocks(self.state, CURRENT).items()
        }

    def _base_energies(self, name: str) -> Tensor:
        pairs = zip(self.model.base_weights(name), self.sketches[name], strict=True)
        return torch.stack([(weight.float() @ sketch).square().sum() for weight, sketch in pairs])
