"""Class means and a pooled scatter of a frozen model's features. No weight is trained, and nothing is forgotten."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, cast

from pydantic import Field

from pipeline_lib.data.plain_text import plain_text
from pipeline_lib.errors import UserError
from pipeline_lib.methods.base import Lesson, Method
from pipeline_lib.methods.deferred import torch
from pipeline_lib.methods.parts.calibration import ScoreCalibration
from pipeline_lib.methods.parts.class_statistics import ClassStatistics, cosines, left_out_cosines
from pipeline_lib.methods.parts.discriminant import Discriminant
from pipeline_lib.methods.parts.fourier import fourier_features, random_directions
from pipeline_lib.methods.parts.growing import in_words
from pipeline_lib.methods.parts.ordinary_texts import ORDINARY_TEXTS
from pipeline_lib.spec.task import Task, label_key

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline_lib.data.tokenization import TokenRow
    from pipeline_lib.modeling.encoder import Encoder

_TEXTS_AT_ONCE = 4096
_LEFT_OUT_ROWS = 1000
_GROWING = "growing"


class Prototypes(Method):
    """All batches of a growing set share one classifier, and each other task has its own."""

    name = "prototypes"
    title = "Prototypes"
    needs_labels = "needs labels to compute a mean embedding for each class"
    runs_on_encoders = True
    leaves_rows_out = True

    class Settings(Method.Settings):
        random_features: int = Field(default=4096, ge=64, le=16384, multiple_of=2)
        """The number of random Fourier features. A checkpoint holds up to its square in numbers."""
        shrinkage: float = Field(default=0.1, ge=0.01)
        """It is added to the scatter's diagonal, and once more for every `random_features` rows."""
        names_as_rows: bool = True
        """Whether a label's name counts as one more of its rows. Numbers and single letters never do."""
        prefix: str = ""
        """Stands before every text for a sentence encoder. By default the one that the encoder's files name, if any."""

    @property
    def keeps_old_answers(self) -> bool:
        return True

    def end_task(self, lesson: Lesson) -> None:
        from pipeline_lib.data.examples import distinct

        task = self.tasks[-1]
        scope, labels = self._scope(task), task.among(self.tasks).labels
        assert scope
        empty = vars(ClassStatistics.empty(self.settings.random_features))
        earlier = ClassStatistics(**{key: self.state.get(f"{scope}.{key}", none).cpu() for key, none in empty.items()})
        ordinary = self._pooled(task, ORDINARY_TEXTS)
        self.state.setdefault("centres", ordinary.mean(1).to(self.model.device))
        examples = distinct(item.example for item in lesson.items)
        texts, row_labels = [row.text for row in examples], [row.label for row in examples]
        named = [label for label in labels[len(earlier.counts) :] if self.settings.names_as_rows and _is_name(label)]
        points = torch.cat(
            [self._points(self._pooled(task, part)) for part in (list(map(in_words, named)), texts) if part]
        )
        numbers = {label: number for number, label in enumerate(labels)}
        classes = torch.tensor([numbers[label] for label in (*named, *row_labels)])

        statistics = earlier.with_rows(lambda part: self._features(points[part]), classes, len(labels))
        rows = float(statistics.counts.sum())
        discriminant = Discriminant(statistics, self.settings.shrinkage * (1 + rows / self.settings.random_features))
        kept = vars(statistics) | {"weights": discriminant.weights, "biases": discriminant.biases}
        self.state |= {f"{scope}.{key}": value.to(self.model.device) for key, value in kept.items()}

        order = len(named) + torch.randperm(len(texts), generator=self.generator("left out"))
        chosen = order[statistics.counts[classes[order]] > 1][:_LEFT_OUT_ROWS]
        growth = rows / (float(earlier.counts.sum()) or rows)
        self._calibrate(scope, discriminant, points[chosen], classes[chosen], self._points(ordinary), growth)

    def classify(self, task: Task, texts: Sequence[str]) -> Tensor | None:
        if (scope := self._scope(task)) is None:
            if self.model.family == "encoder":
                raise UserError(
                    f"task {task.name!r} has not been learnt, and an encoder can answer only the tasks that it has "
                    "learnt"
                )
            return None
        means, weights, biases = (self.state[f"{scope}.{key}"].cpu() for key in ("means", "weights", "biases"))
        numbers = self._class_numbers(scope)
        asked = torch.tensor([numbers.get(label_key(label), -1) for label in task.labels])
        features = self._features(self._points(self._pooled(task, texts)))
        scores = (features @ weights[asked].T + biases[asked]).masked_fill(asked < 0, -torch.inf)
        return ScoreCalibration(**self.notes[scope]).confidences(scores, cosines(features, means).amax(1))

    def rows_to_read(self, task: Task, texts: Sequence[str]) -> list[TokenRow]:
        """Without the prompt, which would be the same for all."""
        prefix = self.settings.prefix if self.model.family == "encoder" else ""
        bare = Task(name=task.name, header=prefix, labels=(), suffix="")
        bare = bare.model_copy(update={"fields": task.fields}) if len(task.fields) > 1 else bare
        return self.tokenizer.rows(bare, [plain_text(task, text) for text in texts])

    def _calibrate(
        self, scope: str, discriminant: Discriminant, points: Tensor, classes: Tensor, unrelated: Tensor, growth: float
    ) -> None:
        """On new rows, each as if it alone had not been learnt."""
        features, means = self._features(points), discriminant.means
        scores = discriminant.left_out_scores(features, classes)
        closeness = left_out_cosines(features, features, classes, means, discriminant.counts).amax(1)
        calibration = ScoreCalibration(**self.notes.get(scope, {})).with_scores(scores, classes, growth)
        calibration = calibration.with_closeness(closeness, cosines(self._features(unrelated), means).amax(1))
        self.notes[scope] = asdict(calibration)
        if len(classes) and len(means) > 1:
            accuracy = 100 * int((scores.argmax(1) == classes).sum()) / len(classes)
            self.counts |= {"left_out_rows": len(classes), "left_out_accuracy": accuracy}

    def _scope(self, task: Task) -> str | None:
        """The name in `state` of the classifier for this task. A finished task's is frozen, and so stored once."""
        names = [None if learnt.grows else learnt.name for learnt in self.tasks]
        scope = f"past_{names.index(task.name) + 1}" if task.name in names and not task.grows else _GROWING
        numbers = self._class_numbers(scope)
        known = [label_key(label) in numbers for label in task.labels]
        return scope if any(known) and (task.grows or scope != _GROWING or all(known)) else None

    def _class_numbers(self, scope: str) -> dict[str, int]:
        tasks = [
            task for number, task in enumerate(self.tasks, 1) if scope == (_GROWING if task.grows else f"past_{number}")
        ]
        keys = dict.fromkeys(label_key(label) for task in tasks for label in task.labels)
        return {key: number for number, key in enumerate(keys)}

    def _pooled(self, task: Task, texts: Sequence[str]) -> Tensor:
        """(layers, texts, width), each of length 1."""
        parts, self._shortened = [], {}  # of the last texts only, or it would grow with every prediction
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            part = texts[start : start + _TEXTS_AT_ONCE]
            rows = self.rows_to_read(task, part)
            self._shortened.update(((task.name, text), row.shortened) for text, row in zip(part, rows, strict=True))
            if self.model.family == "encoder":
                parts.append(torch.stack(cast("Encoder", self.model).pooled_states(rows)).cpu())
            else:
                end = self.tokenizer.target("")[-1:]  # stands in for a text without tokens
                seen = [replace(row, source=row.text if len(row.text) else end) for row in rows]
                parts.append(self.model.mean_hidden_states(seen)[None].cpu())
        return torch.nn.functional.normalize(torch.cat(parts, 1), dim=2)

    def _points(self, pooled: Tensor) -> Tensor:
        """(texts, layers × width), of length 1. Without what all texts share, one kernel width suits every model."""
        layers = torch.nn.functional.normalize(pooled - self.state["centres"][:, None].cpu(), dim=2)
        return torch.cat(list(layers), 1) / len(layers) ** 0.5

    def _features(self, points: Tensor) -> Tensor:
        directions = random_directions(points.shape[1], self.settings.random_features // 2, self.seed)
        return fourier_features(points, directions)


def _is_name(label: str) -> bool:
    return not (label.isascii() and len(label) == 1) and any(map(str.isalpha, label))
