"""InfLoRA (Liang and Li, 2024): each block's A is computed to ignore earlier tasks' inputs, and only B is trained."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field, PositiveInt

from pipeline_lib.methods.base import Lesson
from pipeline_lib.methods.deferred import torch
from pipeline_lib.methods.lora import CURRENT, LoraMethod
from pipeline_lib.methods.moments import input_count, input_moments, inputs_of
from pipeline_lib.methods.subspaces import free_directions, grow_bases
from pipeline_lib.modeling.adaptation import PROJECTIONS

if TYPE_CHECKING:
    from torch import Tensor


class InfLora(LoraMethod):
    name = "inflora"
    title = "InfLoRA"

    class Settings(LoraMethod.Settings):
        lora_dropout: float = Field(default=0.0, ge=0, le=0.9)
        """Dropout on the branch's input."""
        protected_energy: float = Field(default=0.995, gt=0, lt=1)
        """ε, the share of the first task's input energy that later blocks must ignore."""
        horizon: PositiveInt = 15
        """T: that share rises towards 1 over this many tasks, however many the order has."""

    def begin_task(self, lesson: Lesson) -> None:
        self.freeze_block()
        rank, sites = self.settings.rank, len(self.model.sites)
        moments = input_moments(self, lesson.items)
        directions = free_directions(moments, self.bases(), rank) / 3**0.5
        for name in PROJECTIONS:
            self.state[f"{CURRENT}.{name}.A"] = directions[inputs_of(self.model, name)]
            self.train_weights(f"{CURRENT}.{name}.B", torch.zeros(sites, self.model.output_size(name), rank))

    def end_task(self, lesson: Lesson) -> None:
        grown = grow_bases(input_moments(self, lesson.items), self.bases(), self.threshold)
        self.state |= {f"basis.{index}": basis for index, basis in enumerate(grown)}

    @property
    def threshold(self) -> float:
        first, horizon = self.settings.protected_energy, self.settings.horizon
        return first + (1 - first) * (min(len(self.tasks), horizon) - 1) / horizon

    def bases(self) -> list[Tensor]:
        empty = torch.empty(0, self.model.width, device=self.model.device)
        return [self.state.get(f"basis.{index}", empty) for index in range(input_count(self.model))]
