"""A few of each task's rows with the answers that they got after each stage, where forgetting can be read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from pipeline_lib.analysis.results import Result
from pipeline_lib.analysis.slots import RunKey
from pipeline_lib.reporting.panel import Panel, group_by, order_title
from pipeline_lib.scoring.predictions import read_answers
from pipeline_lib.scoring.stored import MetricScore, read_rows, row_values

_MOST_METHODS = 8
_MOST_CHARACTERS = 400
_Answers = dict[int, tuple[list[str], np.ndarray]]
"""By stage, one run's answers to a task and their scores."""


@dataclass(frozen=True)
class Quotation:
    text: str
    references: list[str]
    stages: list[tuple[str, list[tuple[str, float] | None]]]
    """Each stage's heading, and each method's answer with its score."""


@dataclass(frozen=True)
class Excerpt:
    task: str
    source: str
    methods: list[str]
    quotations: list[Quotation]


def find_excerpts(panel: Panel, results: Mapping[RunKey, Result], count: int) -> list[Excerpt]:
    """Each task once, from the first order and seed that still hold its rows and answers."""
    found: dict[str, Excerpt] = {}
    for keys in group_by(panel.slots, lambda key: (key.order, key.seed)).values() if count else ():
        for task in (*results[keys[0]].run.tasks, *results[keys[0]].run.grid.monitor):
            if task not in found and (excerpt := _excerpt(panel, {key: results[key] for key in keys}, task, count)):
                found[task] = excerpt
    return list(found.values())


def _excerpt(panel: Panel, results: Mapping[RunKey, Result], task: str, count: int) -> Excerpt | None:
    scores = {key: own for key, result in results.items() if (own := dict(_scores(result, task)))}
    scorings = {key: next(iter(own.values())).scoring for key, own in scores.items()}
    first = next((scoring for scoring in scorings.values() if scoring.rows.exists()), None)
    keys = [key for key in scores if first and scorings[key].rows == first.rows][:_MOST_METHODS]
    answers = {key: given for key in keys if (given := _answers(scores[key]))}
    if not (first and answers and (rows := read_rows(first))):
        return None
    examples, key = rows.examples, next(iter(answers))
    losses = sum(own[min(own)][1] - own[max(own)][1] for own in answers.values())
    tasks = results[key].run.tasks
    headings = {
        stage: f"{stage}. {tasks[stage - 1]}" if stage else "Bare model"
        for stage in sorted({stage for own in answers.values() for stage in own})
    }
    quotations = [
        Quotation(
            _shortened(examples[row].text),
            [_shortened(reference) for reference in examples[row].references],
            [(title, [_answer(own, stage, row) for own in answers.values()]) for stage, title in headings.items()],
        )
        for row in np.argsort(-losses, kind="stable")[:count]
    ]
    source = f"{order_title(panel.slots[key].order)}, seed {key.seed}"
    return Excerpt(task, source, [panel.label(key.entry) for key in answers], quotations)


def _scores(result: Result, task: str) -> Iterator[tuple[int, MetricScore]]:
    for stage, scores in result.scores.items():
        yield from ((stage, score) for score in scores if score.task == task and score.cue == "absent")


def _answers(scores: Mapping[int, MetricScore]) -> _Answers:
    return {
        stage: (table["prediction"].to_pylist(), values.scores)
        for stage, score in scores.items()
        if (table := read_answers(score)) is not None and (values := row_values(score))
    }


def _answer(answers: _Answers, stage: int, row: int) -> tuple[str, float] | None:
    return (_shortened(answers[stage][0][row]), float(answers[stage][1][row])) if stage in answers else None


def _shortened(text: str) -> str:
    """From the middle, since a prompt's question often comes last."""
    half = _MOST_CHARACTERS // 2
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:half]} […] {text[-half:]}"
