"""Scale: adapt more layers, each at a learning rate in proportion to the size of its frozen weights.

T5's value weights are about twenty times as large as its query weights, so under one rate they hardly change.
"""

from __future__ import annotations

import math
from functools import cached_property
from statistics import mode
from typing import TYPE_CHECKING, Any

from pydantic import Field, PositiveFloat

from pipeline_lib.methods.base import Modifier
from pipeline_lib.methods.deferred import torch
from pipeline_lib.methods.lora import CURRENT
from pipeline_lib.spec.declaration import Declaration
from pipeline_lib.spec.schema import Schema

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline_lib.modeling.projections import Projection


class Scale(Modifier):
    name = "scale"
    title = "Scale"
    is_elementwise = False

    class Settings(Schema):
        rate_gain: PositiveFloat = 30.0
        """A layer's B is trained at the host's rate times this, times the root mean square of the layer's weights."""
        ramp: float = Field(default=0.1, ge=0, le=1)
        """The first share of a task's updates, over which the learning rate rises from zero."""

    @classmethod
    def refuses(cls, other: type[Declaration]) -> str | None:
        if other.learning_rates and not other.uses_lora:
            return (
                f"{cls.name} sets the rates of LoRA weights, and {other.name} has none. Choose a host that uses LoRA, "
                "such as inclora"
            )
        return super().refuses(other)

    @cached_property
    def projections(self) -> dict[str, Projection]:
        """Layers with wide inputs are left out: they cost the most, above all in Recall's sketch."""
        model, chosen = self.model, self.settings.target_modules
        if chosen:
            return {name: model.projections[name] for name in model.targets(chosen)}
        # Not the embeddings' width, which some models project up.
        usual = mode(own.inputs for own in model.projections.values() for _ in own.paths)
        return {name: own for name, own in model.projections.items() if own.inputs <= usual}

    def optimiser(self, groups: list[dict[str, Any]], weight_decay: float) -> torch.optim.Optimizer:
        """A group has one rate and a tensor holds many layers, so each step is stretched once it is taken."""
        optimiser = super().optimiser(groups, weight_decay)
        factors = {f"{CURRENT}.{name}.B": self._rate_factors(name) for name in self.projections}
        before: dict[str, Tensor] = {}

        def remember(*_: object) -> None:
            before.update({key: self.state[key].detach().clone() for key in factors})

        def stretch(*_: object) -> None:
            for key, factor in factors.items():
                weights = self.state[key].detach()
                weights.copy_(before[key].lerp(weights, factor))

        optimiser.register_step_pre_hook(remember)
        optimiser.register_step_post_hook(stretch)
        return optimiser

    def rate_factor(self, step: int, steps: int) -> float:
        return super().rate_factor(step, steps) * min(1.0, (step + 1) / max(math.ceil(self.settings.ramp * steps), 1))

    def _rate_factors(self, name: str) -> Tensor:
        sizes = [weight.float().square().mean().sqrt() for weight in self.model.base_weights(name)]
        return self.settings.rate_gain * torch.stack(sizes)[:, None, None]
