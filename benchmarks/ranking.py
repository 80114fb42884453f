"""The figures of docs/answers.md: a language model learns banking77's 77 labels, and ranks or generates them."""

import time
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from random import Random

import numpy as np

from benchmarks.classifier import calibration_error, columns, read
from pipeline_lib.api import Learner
from pipeline_lib.data.in_memory import format_texts, task_to_answer
from pipeline_lib.data.sampling import drawn_rows
from pipeline_lib.engine.answering import Answer
from pipeline_lib.spec.shipped_tasks import shipped_batches
from pipeline_lib.spec.task import Answers, Task

_TURNS = 3
_MANY_LABELS = 1000


def race(learner: Learner, task: Task, texts: Sequence[str]) -> tuple[float, dict[Answers, list[Answer]]]:
    """Ranking's CPU time as a multiple of generating's, and the answers of both."""
    seconds, answers = Counter[str](), {"rank": [], "generate": []}
    for part in np.array_split(np.array(texts, object), _TURNS):
        for way, found in answers.items():
            started = time.process_time()
            found += learner.answer(task, part.tolist(), answers=way)
            seconds[way] += time.process_time() - started
    return seconds["rank"] / seconds["generate"], answers


def with_many_labels(task: Task) -> Task:
    """Each made-up label joins the beginning of one real label to the end of another."""
    random, labels = Random(0), dict.fromkeys(task.labels)
    while len(labels) < _MANY_LABELS:
        first, second = (label.split() for label in random.sample(task.labels, 2))
        labels[" ".join([*first[: len(first) // 2 + 1], *second[len(second) // 2 :]])] = None
    return task.model_copy(update={"name": "many labels", "grows": False, "labels": tuple(labels)})


def main(arguments: list[str] | None = None) -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--data-source", help="a folder that mirrors the benchmarks")
    parser.add_argument("--epochs", type=float, default=5)
    parser.add_argument("--rows", type=int, default=12, help="test rows for each label")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the trained model for later calls")
    options = parser.parse_args(arguments)
    batches = shipped_batches()
    train, test = (
        columns(*(drawn_rows(read(name, part, options.data_source), size, 0, per_class=True) for name in batches))
        for part, size in (("train", 10), ("test", options.rows))
    )
    if options.keep and options.keep.exists():
        learner = Learner.load(options.keep)
    else:
        budget = {"epochs": options.epochs, "batch_size": 16, "learning_rate": 0.001, "schedule": "linear"}
        learner = Learner(options.model, {"name": "inclora", "target_modules": "all-linear"}, train=budget)
        learner.learn(*train, held_out=0)
        if options.keep:
            learner.save(options.keep)
    task = task_to_answer(learner.method.tasks, None)
    texts = format_texts(task, test[0])
    race(learner, task, texts[::10])  # the first answers copy the weights
    ratio, answers = race(learner, task, texts)
    right = {way: np.array([each.text for each in found]) == test[1] for way, found in answers.items()}
    confidences = np.array([each.confidence for each in answers["rank"]])
    print(f"{len(task.labels)} labels: ranking takes {ratio:.2f}x the time of generating")
    print(f"accuracy: {right['rank'].mean():.1%} ranked, {right['generate'].mean():.1%} generated")
    print(f"calibration error: {calibration_error(confidences, right['rank']):.3f}")
    print(f"{_MANY_LABELS} labels: {race(learner, with_many_labels(task), texts[::3])[0]:.2f}x")


if __name__ == "__main__":
    main()
