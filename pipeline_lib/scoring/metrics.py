"""The metrics, by name. docs/metrics.md defines them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pipeline_lib.data.answers import as_labels
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.errors import UserError, unknown
from pipeline_lib.scoring import any_script, superni, trace

REVISION = 1
"""Raise it when a metric's figures change. Stored answers are then scored again."""


class Metric(NamedTuple):
    title: str
    compare: Callable[..., float] | None
    """From an answer and one reference to a share from 0 to 1. Labels are compared otherwise."""
    is_binary: bool = False
    reads_prompt: bool = False


METRICS = {
    "accuracy": Metric("accuracy", None, is_binary=True),
    "rouge_l": Metric("ROUGE-L", any_script.rouge_l),
    "token_f1": Metric("token F1", any_script.token_f1),
    "exact_match": Metric("exact match", any_script.exact_match, is_binary=True),
    "superni_rouge_l": Metric("ROUGE-L", superni.rouge_l),
    "superni_exact_match": Metric("exact match", superni.exact_match, is_binary=True),
    "trace_accuracy": Metric("exact match", trace.accuracy, is_binary=True),
    "trace_first_character": Metric("first-character match", trace.first_character, is_binary=True),
    "trace_rouge_l": Metric("ROUGE-L", trace.rouge_l),
    "trace_edit_similarity": Metric("edit similarity", trace.edit_similarity),
    "trace_sari": Metric("SARI", trace.sari, reads_prompt=True),
}
OWN_METRICS = ("rouge_l", "token_f1", "exact_match")
"""Those among which a user's task of written answers may choose."""


def title_of(metric: str) -> str:
    """A `scores.csv` from a later release may name a metric that this one lacks."""
    return METRICS[metric].title if metric in METRICS else metric


def row_scores(metric: str, rows: ExampleSet, answers: Sequence[str]) -> list[float]:
    """Each answer's score from 0 to 100, against the reference that suits it best."""
    if metric not in METRICS:
        raise UserError(unknown("metric", metric, METRICS))
    _, compare, _, reads_prompt = METRICS[metric]
    if compare is None:
        given = as_labels(rows.task, answers)
        return [100.0 * (label in example.references) for example, label in zip(rows.examples, given, strict=True)]
    scores = []
    for example, answer in zip(rows.examples, answers, strict=True):
        prompt = [rows.task.prompt(example.text)] if reads_prompt else []
        scores.append(100.0 * max(compare(answer, reference, *prompt) for reference in example.references))
    return scores
