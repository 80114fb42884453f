"""CGCL: noisy inputs, and a Gaussian of learnt width around each of the host's trainable weights.

L = CE(y | noisy x; μ + σ ε) + α KL(N(μ, σ²) ‖ N(0, I)) + λ L_host(μ)
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from pipeline_lib.methods.base import Lesson, Penalty, State
from pipeline_lib.methods.da import DataAugmentation
from pipeline_lib.methods.deferred import torch

if TYPE_CHECKING:
    from torch import Tensor

LOG_SIGMA = "log_sigma."


class Cgcl(DataAugmentation):
    name = "cgcl"
    title = "CGCL"
    prediction_settings = ("prediction_draws",)

    class Settings(DataAugmentation.Settings):
        alpha: NonNegativeFloat = 0.003
        """α, the weight of the KL term."""
        kl_reduction: Literal["sum", "mean"] = "sum"
        """Whether the KL term is summed or averaged over weights."""
        host_weight: NonNegativeFloat = 1.0
        """λ, the weight of the host's own penalties."""
        parameter_noise: bool = True
        """`false` trains at μ, with no ε."""
        sigma_start: PositiveFloat = 1e-3
        """σ on the first task; later tasks start from the one before."""
        sigma_cap: PositiveFloat = 1e-2
        """The largest σ. The KL term alone would pull it to 1, where nothing is learnt."""
        sigma_learning_rate: PositiveFloat | None = None
        """The rate of log σ; by default that of μ."""
        prediction_draws: int = Field(default=0, ge=0, le=32)
        """Average the answer's distribution over this many draws of the weights; 0 predicts with μ."""

        @model_validator(mode="after")
        def _start_within_cap(self) -> Self:
            if self.sigma_start > self.sigma_cap:
                raise ValueError(f"sigma_start {self.sigma_start} is above sigma_cap {self.sigma_cap}")
            return self

    @property
    def keeps_old_answers(self) -> bool:
        return super().keeps_old_answers and not self.settings.prediction_draws

    def tokens_to_answer(self, prompt_tokens: float) -> float:
        return super().tokens_to_answer(prompt_tokens) * max(self.settings.prediction_draws, 1)

    def begin_task(self, lesson: Lesson) -> None:
        super().begin_task(lesson)
        for name in list(self.trainable):
            start = torch.full_like(self.state[name], math.log(self.settings.sigma_start))
            self.train_weights(LOG_SIGMA + name, self.state.get(LOG_SIGMA + name, start))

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
        settings, log_sigmas = self.settings, self._log_sigmas()
        penalties = {
            name: replace(penalty, weight=penalty.weight * settings.host_weight)
            for name, penalty in super().penalties(step).items()
        }
        parts = [(2 * log).exp() + self.state[name].square() - 1 - 2 * log for name, log in log_sigmas.items()]
        kl = torch.stack([part.sum() for part in parts]).sum() / 2
        if settings.kl_reduction == "mean":
            kl = kl / sum(part.numel() for part in parts)
        return penalties | {"kl": Penalty(kl, settings.alpha)}

    def gauges(self) -> dict[str, Tensor]:
        sigmas = torch.cat([log.flatten() for log in self._log_sigmas().values()]).exp()
        return super().gauges() | {"sigma": sigmas.mean()}

    def end_task(self, lesson: Lesson) -> None:
        super().end_task(lesson)
        self.state |= {LOG_SIGMA + name: log for name, log in self._log_sigmas().items()}

    def prediction_states(self) -> list[State]:
        [mean] = super().prediction_states()
        return [self._draw(mean, "prediction", draw) for draw in range(self.settings.prediction_draws)] or [mean]

    def _log_sigmas(self) -> dict[str, Tensor]:
        """By the name of the weights that each belongs to."""
        cap = math.log(self.settings.sigma_cap)
        return {
            name.removeprefix(LOG_SIGMA): log.clamp(max=cap)
            for name, log in self.state.items()
            if name.startswith(LOG_SIGMA)
        }

    def _draw(self, state: State, *purpose: str | int) -> State:
        # Drawn on the device, since a CPU would keep a GPU waiting; ranks share the seed and so the draw.
        generator = torch.Generator(self.model.device).manual_seed(self.seed_for(*purpose))
        noisy = dict(state)
        for name, log in sorted(self._log_sigmas().items()):
            noisy[name] = torch.addcmul(state[name], log.exp(), torch.empty_like(log).normal_(generator=generator))
        return noisy
