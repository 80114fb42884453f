"""Chooses the rows to train on and the rows to score."""

from collections import Counter
from dataclasses import replace
from random import Random

from pipeline_lib.data.cue import plant_cues
from pipeline_lib.data.examples import Example, ExampleSet
from pipeline_lib.data.fields import field_value
from pipeline_lib.errors import UserError
from pipeline_lib.spec.data_jobs import Sample, ScoredRows
from pipeline_lib.spec.identity import stream_seed


def draw_sample(job: Sample) -> None:
    rows = ExampleSet.read(job.split.path)
    if job.size != "all":
        drawn = _balanced(_shuffled(rows, job.seed, "sample"))[: job.size]
        rows = replace(rows, examples=sorted(drawn, key=lambda example: example.row))
    if job.cue_share is not None:
        rows = plant_cues(rows, job.cue_share, job.seed, "train")
    rows.write(job.path)


def select_scored_rows(job: ScoredRows) -> None:
    rows = ExampleSet.read(job.split.path)
    if job.outside:
        rows = _held_out(rows, {example.row for example in ExampleSet.read(job.outside.path).examples})
    if job.size:
        kept = _shuffled(rows, job.seed, "scored rows")[: job.size]
        rows = replace(rows, examples=sorted(kept, key=lambda example: example.row))
    if job.cue != "absent":
        rows = plant_cues(rows, 1.0 if job.cue == "agreeing" else 0.0, job.seed, "score")
    rows.write(job.path)


def _shuffled(rows: ExampleSet, seed: int, purpose: str) -> list[Example]:
    examples = list(rows.examples)
    Random(stream_seed(seed, rows.task.name, purpose)).shuffle(examples)
    return examples


def _balanced(examples: list[Example]) -> list[Example]:
    """Each class's first row, then each one's second, and so on: every prefix is as even as the file allows."""
    seen: Counter[str] = Counter()
    ranks = {}
    for example in examples:
        ranks[example.row] = seen[example.label]
        seen[example.label] += 1
    return sorted(examples, key=lambda example: ranks[example.row])


def _held_out(rows: ExampleSet, drawn: set[int]) -> ExampleSet:
    task = rows.task

    def shared(example: Example) -> str:
        return field_value(task, example.text, task.held_out_by) if task.held_out_by else example.text

    used = {shared(example) for example in rows.examples if example.row in drawn}
    examples = [example for example in rows.examples if shared(example) not in used]
    if not examples:
        raise UserError(
            f"task {task.name!r}: drawing {len(drawn)} of its {len(rows.examples)} training rows leaves none "
            "to hold out. Lower samples, or use score_on: test"
        )
    return replace(rows, examples=examples)
