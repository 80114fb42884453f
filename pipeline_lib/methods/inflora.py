"""InfLoRA (Liang and Li, 2024): each block's A is computed to ignore earlier tasks' inputs, and only B is trained."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field, PositiveInt

from pipeline_lib.methods.base import Lesson
from pipeline_lib.methods.deferred import torch
from pipeline_lib.methods.lora import CURRENT, LoraMethod
from pipeline_lib.methods.subspaces import free_directions, grow_bases
from pipeline_lib.modeling.adaptation import PROJECTIONS

if TYPE_CHECKING:
    from torch import Tensor

_ROWS_AT_ONCE = 512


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
        rank, sites = self.settings.rank, range(len(self.model.sites))
        moments = self.input_moments(lesson)
        directions = free_directions(moments, self.bases(), rank) / 3**0.5
        for name in PROJECTIONS:
            self.state[f"{CURRENT}.{name}.A"] = directions[[self.input_of(name, site) for site in sites]]
            self.train_weights(f"{CURRENT}.{name}.B", torch.zeros(len(sites), self.model.output_size(name), rank))

    def end_task(self, lesson: Lesson) -> None:
        grown = grow_bases(self.input_moments(lesson), self.bases(), self.threshold)
        self.state |= {f"basis.{index}": basis for index, basis in enumerate(grown)}

    @property
    def threshold(self) -> float:
        first, horizon = self.settings.protected_energy, self.settings.horizon
        return first + (1 - first) * (min(len(self.tasks), horizon) - 1) / horizon

    @property
    def input_count(self) -> int:
        return sum(1 + site.is_cross_attention for site in self.model.sites)

    def input_of(self, projection: str, site: int) -> int:
        """A site's projections share their input, but for cross-attention's `v`. Those inputs are numbered last."""
        sites = self.model.sites
        if projection == "v" and sites[site].is_cross_attention:
            return len(sites) + sum(earlier.is_cross_attention for earlier in sites[:site])
        return site

    def bases(self) -> list[Tensor]:
        empty = torch.empty(0, self.model.width, device=self.model.device)
        return [self.state.get(f"basis.{index}", empty) for index in range(self.input_count)]

    def input_moments(self, lesson: Lesson) -> Tensor:
        """(inputs, width, width): Σ h hᵀ over the task's tokens, under the blocks as they now stand."""
        moments = torch.zeros(self.input_count, self.model.width, self.model.width, device=self.model.device)

        def observe(projection: str, site: int, inputs: Tensor) -> None:
            if projection == "q" or self.model.sites[site].is_cross_attention:
                vectors = inputs.float()
                moments[self.input_of(projection, site)].addmm_(vectors.T, vectors)

        for start in range(0, len(lesson.items), _ROWS_AT_ONCE):
            self.read_all(self.encode(lesson.items[start : start + _ROWS_AT_ONCE]), self.state, observer=observe)
        return moments
