"""CGCL: noisy inputs, and a Gaussian of learnt width around each of the host's trainable weights.

L = CE(y | noisy x; μ + σ ε) + α KL(N(μ, σ²) ‖ N(0, s²)) + λ L_host(μ)

The prior's scale s is 1 for a LoRA host, and the first size of the weights for a soft prompt or a prefix.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from pipeline_lib.methods.base import Lesson, Penalty, State
from pipeline_lib.methods.deferred import torch
from pipeline_lib.methods.modifiers.da import DataAugmentation
from pipeline_lib.spec.schema import FirstDefault

if TYPE_CHECKING:
    from torch import Tensor

LOG_SIGMA = "log_sigma."


class Cgcl(DataAugmentation):
    name = "cgcl"
    title = "CGCL"
    revision = 2
    prediction_settings = ("prediction_draws",)

    class Settings(DataAugmentation.Settings):
        alpha: NonNegativeFloat = 0.003
        """α, the weight of the KL term."""
        kl_reduction: Annotated[Literal["layer", "sum", "mean"], FirstDefault("sum")] = "layer"
        """`layer` averages the KL term within each layer's matrix and sums those. The others cover all weights."""
        host_weight: NonNegativeFloat = 1.0
        """λ, the weight of the host's own penalties."""
        parameter_noise: bool = True
        """`false` trains at μ, with no ε."""
        sigma_per: Annotated[Literal["vector", "weight"], FirstDefault("weight")] = "vector"
        """What has a σ of its own: each vector, such as a row of A or a prompt's token, or each single weight."""
        sigma_start: Annotated[PositiveFloat, FirstDefault(1e-3)] = 3e-3
        """σ on the first task, as a share of the prior's scale. Later tasks start from the one before."""
        sigma_cap: Annotated[PositiveFloat, FirstDefault(1e-2)] = 0.1
        """The largest σ, as a share of the prior's scale."""
        sigma_learning_rate: Annotated[PositiveFloat | None, FirstDefault(None)] = 0.1
        """The rate of log σ; `null` gives it that of μ."""
        prediction_draws: int = Field(default=0, ge=0, le=32)
        """Average the answer's distribution over this many draws of the weights; 0 predicts with μ."""

        @model_validator(mode="after")
        def _start_within_cap(self) -> Self:
            if self.sigma_start > self.sigma_cap:
                raise ValueError(
                    f"sigma_start {self.sigma_start} is above sigma_cap {self.sigma_cap}. Lower sigma_start, or raise "
                    "sigma_cap"
                )
            return self

    @property
    def keeps_old_answers(self) -> bool:
        return super().keeps_old_answers and not self.settings.prediction_draws

    def tokens_to_answer(self, prompt_tokens: float) -> float:
        return super().tokens_to_answer(prompt_tokens) * max(self.settings.prediction_draws, 1)

    def begin_task(self, lesson: Lesson) -> None:
        super().begin_task(lesson)
        for name in list(self.trainable):
            if LOG_SIGMA + name not in self.state:
                self._start_sigma(name)
            self.train_weights(LOG_SIGMA + name, self.state[LOG_SIGMA + name])

    def parameter_groups(self) -> list[dict[str, Any]]:
        widths = [self.state[name] for name in self.trainable if name.startswith(LOG_SIGMA)]
        groups = [
            group | {"params": [weight for weight in group["params"] if not any(weight is width for width in widths)]}
            for group in super().parameter_groups()
        ]
        rate = self.settings.sigma_learning_rate or self.learning_rate
        return [*groups, {"params": widths, "lr": rate, "weight_decay": 0.0}]

    def training_state(self, step: int) -> State:
        state = super().training_state(step)
        return self._draw(state, "epsilon", step) if self.settings.parameter_noise else state

    def penalties(self, step: int) -> dict[str, Penalty]:
        penalties = {
            name: replace(penalty, weight=penalty.weight * self.settings.host_weight)
            for name, penalty in super().penalties(step).items()
        }
        return penalties | {"kl": Penalty(self._kl(), self.settings.alpha)}

    def penalties_outside_norm(self) -> set[str]:
        return super().penalties_outside_norm() | {"kl"}

    def gauges(self) -> dict[str, Tensor]:
        logs = torch.cat([log.flatten() for log in self._log_sigmas().values()])
        return super().gauges() | {"sigma": logs.exp().mean(), "sigma_spread": logs.std(correction=0)}

    def end_task(self, lesson: Lesson) -> None:
        super().end_task(lesson)
        self.state |= {LOG_SIGMA + name: log for name, log in self._log_sigmas().items()}

    def prediction_states(self) -> list[State]:
        [mean] = super().prediction_states()
        return [self._draw(mean, "prediction", draw) for draw in range(self.settings.prediction_draws)] or [mean]

    def _start_sigma(self, name: str) -> None:
        weights = self.state[name]
        if not self.uses_lora:
            self.notes.setdefault("prior_scales", {})[name] = float(weights.square().mean().sqrt()) or 1.0
        shape = list(weights.shape)
        if shape and self.settings.sigma_per == "vector":
            # One draw says almost nothing about one weight's σ, so a matrix's longer side shares it.
            shape[max(reversed(range(len(shape))[-2:]), key=shape.__getitem__)] = 1
        start = self.settings.sigma_start * self._prior_scale(name)
        self.state[LOG_SIGMA + name] = weights.new_full(shape, math.log(start))

    def _prior_scale(self, name: str) -> float:
        return self.notes.get("prior_scales", {}).get(name, 1.0)

    def _log_sigmas(self) -> dict[str, Tensor]:
        """By the name of the weights that each belongs to."""
        logs = {name.removeprefix(LOG_SIGMA): log for name, log in self.state.items() if name.startswith(LOG_SIGMA)}
        for name, log in logs.items():
            cap = math.log(self.settings.sigma_cap * self._prior_scale(name))
            # Mirrored at the cap. Past a clamp, log σ would get no gradient and could never come down again.
            logs[name] = torch.where(log <= cap, log, 2 * cap - log)
        return logs

    def _kl(self) -> Tensor:
        means, sizes, layers = [], [], []
        for name, log in self._log_sigmas().items():
            weights, scale = self.state[name], self._prior_scale(name)
            log_ratio = 2 * (log - math.log(scale))
            means.append(((log_ratio.exp() - log_ratio - 1).mean() + weights.square().mean() / scale**2) / 2)
            sizes.append(weights.numel())
            layers.append(len(weights) if weights.dim() > 2 else 1)  # LoRA blocks and prefixes are stacked by layer
        counts: dict[str, Sequence[float]] = {
            "layer": layers,
            "sum": sizes,
            "mean": [size / sum(sizes) for size in sizes],
        }
        return torch.stack([mean * n for mean, n in zip(means, counts[self.settings.kl_reduction], strict=True)]).sum()

    def _draw(self, state: State, *purpose: str | int) -> State:
        # Drawn on the device, since a CPU would keep a GPU waiting; ranks share the seed and so the draw.
        generator = torch.Generator(self.model.device).manual_seed(self.seed_for(*purpose))
        noisy = dict(state)
        for name, log in sorted(self._log_sigmas().items()):
            epsilon = log.new_empty(state[name].shape).normal_(generator=generator)
            noisy[name] = torch.addcmul(state[name], log.exp(), epsilon)
        return noisy
