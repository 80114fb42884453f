"""Fits confidences at the end of a task, on that task's training rows alone.

No row is held out, since that would change the weights. The model answers rows from which words are dropped, and each
row is taken out of its own label's mean.
"""

import re
from collections.abc import Sequence
from copy import copy
from itertools import cycle, islice
from random import Random

import numpy as np
import torch
from torch import Tensor

from pipeline_lib.data.examples import Example, distinct
from pipeline_lib.data.fields import free_spans
from pipeline_lib.engine.answering import answer_texts
from pipeline_lib.engine.confidence import RankingCalibration, evidence, vectors_of
from pipeline_lib.engine.devices import Devices
from pipeline_lib.methods.base import Item, Method
from pipeline_lib.methods.parts.class_statistics import left_out_cosines
from pipeline_lib.spec.records import CONFIDENCE_NOTE
from pipeline_lib.spec.task import Task, is_ranked

_FEWEST_ROWS, _MOST_ROWS = 10, 4096
_TRIALS, _TRIALS_OF_A_ROW = 128, 4
_DROPPED_SHARES = (0.15, 0.6)
_UNUSUAL_SHARE = 0.05
_UNCALIBRATED = np.array([1.0, 0.0, 0.0])
_PULL = np.array([1.0, 0.001, 0.05])
"""How firmly each weight is held to `_UNCALIBRATED`, for want of evidence. Margins are small numbers."""
_WORD = re.compile(r"\S{1,12}\s*")  # in scripts without spaces, a run of characters


def calibrate(method: Method, items: Sequence[Item], devices: Devices) -> None:
    """Add to the method's notes, for tasks whose labels are ranked by default."""
    for task in {item.task.label_set: item.task for item in items}.values():
        own = [item for item in items if item.task.label_set == task.label_set]
        if not is_ranked(task, "auto") or method.classify(task, [own[0].example.text]) is not None:
            continue
        if calibration := _calibrated(method, task.among(method.tasks), own, devices):
            method.notes.setdefault(CONFIDENCE_NOTE, {})[task.label_set] = calibration.note()


def _calibrated(method: Method, task: Task, items: Sequence[Item], devices: Devices) -> RankingCalibration | None:
    earlier, taught = RankingCalibration.of(method, task), {item.task.name: item.task for item in items}.values()
    labels = list(dict.fromkeys([*(earlier.labels if earlier else ()), *(y for own in taught for y in own.labels)]))
    if not set(task.labels) <= set(labels):  # the set was begun without calibration, and its rows are gone
        return None
    random, places = Random(method.seed_for("calibration")), {label: place for place, label in enumerate(labels)}
    examples = _spread(distinct(item.example for item in items), random)
    vectors = vectors_of(method, task, [example.text for example in examples])
    classes = torch.tensor([places[example.label] for example in examples])
    calibration = _with_rows(earlier, labels, vectors, classes)
    usable = (calibration.rows[classes] > 1).nonzero()[:, 0]
    if len(usable) < _FEWEST_ROWS:
        return calibration if task.grows else None

    def cosines_without(rows: Tensor, asked: Tensor) -> Tensor:
        return left_out_cosines(asked, vectors[rows], classes[rows], calibration.means, calibration.rows)

    usual = cosines_without(usable, vectors[usable]).amax(1).quantile(_UNUSUAL_SHARE)
    calibration.usual[classes] = usual
    calibration.usual.nan_to_num_(float(usual))

    trials = torch.tensor(list(islice(cycle(usable.tolist()), min(_TRIALS, _TRIALS_OF_A_ROW * len(usable)))))
    texts = [_thinned(task, examples[row].text, random) for row in trials.tolist()]
    answers = answer_texts(_uncalibrated(method), task, texts, 0, devices, top=1)
    chosen = torch.tensor([[places[answer.text]] for answer in answers])
    probabilities = torch.tensor([[answer.confidence] for answer in answers], dtype=torch.float64)
    found = evidence(cosines_without(trials, vectors_of(method, task, texts)), chosen, probabilities)[:, 0]
    calibration.weights = _logistic_fit(found.numpy(), (chosen[:, 0] == classes[trials]).numpy())
    return calibration


def _spread(examples: Sequence[Example], random: Random) -> list[Example]:
    """A sample in random order that leaves out no label."""
    shuffled = random.sample(examples, len(examples))
    seen = {example.label for example in shuffled[:_MOST_ROWS]}
    rare = {example.label: example for example in shuffled[_MOST_ROWS:] if example.label not in seen}
    return [*shuffled[:_MOST_ROWS], *rare.values()]


def _with_rows(
    earlier: RankingCalibration | None, labels: list[str], vectors: Tensor, classes: Tensor
) -> RankingCalibration:
    """The earlier labels come first. A new one is given their usual cosine, until it has its own."""
    rows = torch.bincount(classes, minlength=len(labels))
    sums = torch.zeros(len(labels), vectors.shape[1]).index_add_(0, classes, vectors)
    usual = torch.full([len(labels)], float(earlier.usual.mean()) if earlier else torch.nan)
    if earlier:
        old = slice(len(earlier.labels))
        rows[old] += earlier.rows
        sums[old] += earlier.means * earlier.rows[:, None]
        usual[old] = earlier.usual
    return RankingCalibration(
        labels, rows, sums / rows.clamp(min=1)[:, None], usual, earlier.weights if earlier else None
    )


def _thinned(task: Task, text: str, random: Random) -> str:
    share = random.uniform(*_DROPPED_SHARES)
    for start, end in reversed(free_spans(task, text)):
        kept = "".join(word for word in _WORD.findall(text[start:end]) if random.random() >= share)
        text = text[:start] + (kept.rstrip() or text[start:end]) + text[end:]
    return text


def _uncalibrated(method: Method) -> Method:
    """Settings for prediction are no part of a stage's identity, so they must leave no trace in its notes."""
    plain, fields = copy(method), method.Settings.model_fields
    plain.settings = method.settings.model_copy(update={key: fields[key].default for key in method.prediction_settings})
    plain.notes = {key: note for key, note in method.notes.items() if key != CONFIDENCE_NOTE}
    return plain


def _logistic_fit(features: np.ndarray, is_right: np.ndarray) -> Tensor:
    from scipy.optimize import minimize

    def loss(weights: np.ndarray) -> float:
        misfit = np.logaddexp(0, np.where(is_right, -1, 1) * (features @ weights)).sum()
        return misfit + _PULL @ (weights - _UNCALIBRATED) ** 2

    return torch.from_numpy(minimize(loss, _UNCALIBRATED, bounds=[(0, None), (0, None), (None, None)]).x)
