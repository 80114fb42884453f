"""EPI (Wang et al., 2023): a private prefix for each task, chosen by the Mahalanobis distance to class means."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field, NonNegativeFloat

from pipeline_lib.methods.base import Lesson, Method, State
from pipeline_lib.methods.deferred import torch
from pipeline_lib.methods.parts.class_statistics import distances, extended_root
from pipeline_lib.methods.parts.routing import Routed, RouterSettings
from pipeline_lib.methods.parts.stacks import freeze, stacked
from pipeline_lib.modeling.adaptation import Adaptation

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline_lib.data.tokenization import TokenRow

_WARM_UP = 0.1


class Epi(Routed):
    name = "epi"
    title = "EPI"
    learning_rates: ClassVar = {"t5": 0.1, "llama": 0.1}
    isolates_tasks = True
    needs_prefix: ClassVar[bool] = True

    class Settings(RouterSettings, Method.Settings):
        prefix_tokens: int = Field(default=16, ge=1, le=512)
        """Extra keys and values in each self-attention layer."""
        prefix_spread: NonNegativeFloat = 1.0
        """The standard deviation of a new prefix's entries."""
        shrinkage: NonNegativeFloat = 0.01
        """This share of the mean variance is added to the covariance's diagonal; 0 gives the plain pseudo-inverse."""

    def soft_tokens(self, tasks: int) -> int:
        return self.settings.prefix_tokens

    def begin_task(self, lesson: Lesson) -> None:
        freeze(self.state, "prefix")
        start = torch.randn(self.model.prefix_shape(self.settings.prefix_tokens), generator=self.generator("prefix"))
        self.train_weights("prefix", start * self.settings.prefix_spread)

    def rate_factor(self, step: int, steps: int) -> float:
        rising = max(round(_WARM_UP * steps), 1)
        return (step + 1) / rising if step < rising else (steps - step) / (steps - rising)

    def adapt(self, state: State, rows: Sequence[TokenRow], task: int) -> Adaptation:
        return Adaptation(prefix=state["prefix"] if task == len(self.tasks) - 1 else stacked(state, "prefix")[task])

    def end_task(self, lesson: Lesson) -> None:
        features, labels = (
            self.features(self.encode(lesson.items)),
            [item.task.class_of(item.example.label) for item in lesson.items],
        )
        classes = [features[[own == label for own in labels]] for label in sorted(set(labels))]
        # A class of one row has a mean but no covariance.
        varied = [rows for rows in classes if len(rows) > 1]
        deviations = [(rows - rows.mean(0)) / ((len(rows) - 1) * len(varied)) ** 0.5 for rows in varied]
        root = extended_root(self.state.get("covariance_root", features[:0]), deviations)
        means = torch.cat([self.state.get("class_means", features[:0]), *(rows.mean(0)[None] for rows in classes)])
        self.state |= {"covariance_root": root, "class_means": means, "class_weights": means @ self._precision(root)}
        self.notes["class_tasks"] = self.notes.get("class_tasks", []) + [len(self.tasks) - 1] * len(classes)

    def route(self, rows: Sequence[TokenRow]) -> list[int]:
        if len(self.tasks) == 1:
            return [0] * len(rows)
        nearest = distances(self.features(rows), self.state["class_means"], self.state["class_weights"]).argmin(1)
        return [self.notes["class_tasks"][index] for index in nearest.tolist()]

    def features(self, rows: Sequence[TokenRow]) -> Tensor:
        return self.model.mean_hidden_states(self.router_view(rows)).double()

    def _precision(self, root: Tensor) -> Tensor:
        """Σ⁺. Where no class has any spread, the nearest mean decides."""
        covariance = root.T @ root / len(self.tasks)
        variance = covariance.diagonal().mean()
        covariance.diagonal().add_(self.settings.shrinkage * variance if variance else 1.0)
        return torch.linalg.pinv(covariance, hermitian=True)
