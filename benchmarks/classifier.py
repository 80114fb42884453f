"""The figures of docs/classifier.md: banking77 in seven batches, with no stored row, scored on the whole test file.

python -m benchmarks.classifier --model sentence-transformers/all-MiniLM-L6-v2
"""

import csv
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path
from statistics import fmean

import numpy as np

from pipeline_lib.api import Learner
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.data.fetch import read_split
from pipeline_lib.data.plain_text import plain_text
from pipeline_lib.data.sampling import drawn_rows
from pipeline_lib.spec.data_jobs import Split
from pipeline_lib.spec.shipped_tasks import shipped_batches
from pipeline_lib.spec.sources import resolve_source

Rows = tuple[list[str], list[str]]
_BINS = 15


def read(name: str, part: str, mirror: str | None) -> ExampleSet:
    return read_split(Split.model_validate({"source": resolve_source(name, {}, mirror, grows=True), "part": part}))


def columns(*sets: ExampleSet) -> Rows:
    rows = [(plain_text(each.task, example.text), example.label) for each in sets for example in each.examples]
    return [text for text, _ in rows], [label for _, label in rows]


def calibration_error(confidences: np.ndarray, right: np.ndarray) -> float:
    bins = np.minimum(confidences * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidences - right)).sum() / len(right))


def measure(options: Namespace, seed: int, batches: list[Rows], test: Rows, unrelated: list[str]) -> dict[str, float]:
    learner = Learner(options.model, "prototypes", seed=seed, device="cpu", train={"precision": options.precision})
    started = time.process_time()
    for batch in batches:
        learner.learn(*batch)
    learnt = time.process_time()
    found = learner.predict_with_confidence(test[0], top=len(set(test[1])))
    seconds = time.process_time() - learnt
    right = np.array([each.answer == label for each, label in zip(found, test[1], strict=True)])
    confidences = np.array([each.confidence for each in found])
    batch_of = {label: number for number, (_, labels) in enumerate(batches) for label in labels}
    told = [
        next(label for label, _ in each.ranking if batch_of[label] == batch_of[true]) == true
        for each, true in zip(found, test[1], strict=True)
    ]
    strangers = np.array([each.confidence for each in learner.predict_with_confidence(unrelated)])
    return {
        "accuracy": 100 * right.mean(),
        "told the batch": 100 * fmean(told),
        "calibration error": calibration_error(confidences, right),
        "share from 0.8": (confidences >= 0.8).mean(),
        "accuracy from 0.8": 100 * right[confidences >= 0.8].mean(),
        "unrelated confidence": strangers.mean(),
        "unrelated from 0.5": (strangers >= 0.5).mean(),
        "seconds to learn": learnt - started,
        "seconds to predict": seconds,
    }


def compare_with_sentence_transformers(model: str, batches: list[Rows], test: Rows) -> None:
    """The nearest class mean by cosine, with that library's defaults."""
    from sentence_transformers import SentenceTransformer

    encoder = SentenceTransformer(model, device="cpu")
    labels = np.array([label for _, own in batches for label in own])
    features = encoder.encode([text for own, _ in batches for text in own], normalize_embeddings=True)
    names = np.unique(labels)
    means = np.stack([features[labels == name].mean(0) for name in names])
    started = time.process_time()
    answers = names[(encoder.encode(test[0]) @ (means.T / np.linalg.norm(means, axis=1))).argmax(1)]
    print(f"nearest mean: accuracy {100 * np.mean(answers == test[1]):.2f}, {time.process_time() - started:.1f} s")


def write_rows(path: Path, rows: Rows) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *zip(*rows, strict=True)])


def main(arguments: list[str] | None = None) -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--data-source", help="a folder that mirrors the benchmarks")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--tasks", nargs="+", default=shipped_batches())
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--undrawn", action="store_true", help="score 20 undrawn training rows a class instead")
    parser.add_argument("--nearest-mean", action="store_true", help="also run it, through sentence-transformers")
    parser.add_argument("--write", type=Path, help="a folder for the last seed's rows, as CSV files")
    options = parser.parse_args(arguments)
    names = options.tasks
    pools = [read(name, "train", options.data_source) for name in names]
    questions = read("qqp", "train", options.data_source)
    unrelated = [example.text.partition("\n")[0].partition(": ")[2] for example in questions.examples[:300]]
    results = []
    for seed in options.seeds:
        drawn = [drawn_rows(pool, 10, seed, per_class=True) for pool in pools]
        if options.undrawn:
            rests = [
                ExampleSet(pool.task, pool.origin, [row for row in pool.examples if row not in own.examples])
                for pool, own in zip(pools, drawn, strict=True)
            ]
            test = columns(*(drawn_rows(rest, 20, seed, per_class=True) for rest in rests))
        else:
            test = columns(*(read(name, "test", options.data_source) for name in names))
        batches = [columns(rows) for rows in drawn]
        results.append(measure(options, seed, batches, test, unrelated))
        print(f"seed {seed}:", ", ".join(f"{name} {value:.4g}" for name, value in results[-1].items()), flush=True)
        if options.nearest_mean:
            compare_with_sentence_transformers(options.model, batches, test)
    print("mean:", ", ".join(f"{name} {fmean(each[name] for each in results):.4g}" for name in results[0]))
    if options.write:
        options.write.mkdir(parents=True, exist_ok=True)
        for name, rows in zip([*names, "test"], [*batches, test], strict=True):
            write_rows(options.write / f"{name}.csv", rows)


if __name__ == "__main__":
    main()
