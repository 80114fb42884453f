"""Chooses the rows to train on and the rows to score."""

from collections import Counter, defaultdict
from dataclasses import replace
from random import Random

from pipeline_lib.data.cue import plant_cues
from pipeline_lib.data.examples import Example, ExampleSet
from pipeline_lib.data.fields import field_value
from pipeline_lib.data.overlap import Reader, among, stored_keys, text_key, text_keys, without
from pipeline_lib.errors import UserError
from pipeline_lib.spec.data_jobs import Sample, ScoredRows
from pipeline_lib.spec.identity import stream_seed
from pipeline_lib.spec.task import Task

_VALIDATION_SHARE, _MOST_VALIDATION_ROWS = 0.2, 1000


def draw_sample(job: Sample) -> None:
    rows = _validation_split(job)[0] if job.spares_validation else ExampleSet.read(job.split.path)
    if job.size != "all":
        rows = drawn_rows(rows, job.size, job.seed, per_class=job.per_class)
    if job.cue_share is not None:
        rows = plant_cues(rows, job.cue_share, job.seed, "train")
    rows.write(job.path)


def drawn_rows(rows: ExampleSet, size: int, seed: int, *, per_class: bool = False) -> ExampleSet:
    """Each class's first row, then each one's second, and so on: every sample is as even as the file allows."""
    shuffled = _shuffled(rows, seed, "sample")
    seen: Counter[str] = Counter()
    ranks = {}
    for example in shuffled:
        ranks[example.row] = seen[label := rows.task.class_of(example.label)]
        seen[label] += 1
    if per_class:
        return _keeping(rows, [example for example in shuffled if ranks[example.row] < size])
    return _keeping(rows, sorted(shuffled, key=lambda example: ranks[example.row])[:size])


def select_scored_rows(job: ScoredRows) -> None:
    scored_rows(job).write(job.path)


def scored_rows(job: ScoredRows, read: Reader = ExampleSet.read) -> ExampleSet:
    """`read` gives the splits."""
    whole = rows = read(job.split.path)
    trained = stored_keys(job.apart_from, read)
    if job.outside is None:
        rows, advice = without(rows, trained), "Give other test rows"
    elif job.outside.spares_validation:
        rows, advice = _validation_split(job.outside)[1], "Add rows"
    else:
        drawn = {example.row for example in ExampleSet.read(job.outside.path).examples}
        rows = _unrelated(rows, _keeping(rows, [example for example in rows.examples if example.row in drawn]))
        rows, advice = _keeping(rows, without(rows, trained).examples), "Lower samples, or use score_on: validation"
    if not rows.examples:
        raise UserError(
            f"task {rows.task.name!r}: training on the order's tasks leaves none of its {len(whole.examples)} rows to "
            f"hold out and score. {advice}"
        )
    if job.size:
        # Validation rows are the same for every seed.
        seed = 0 if job.outside and job.outside.spares_validation else job.seed
        rows = _keeping(rows, _shuffled(rows, seed, "scored rows")[: job.size])
    if job.cue != "absent":
        rows = plant_cues(rows, 1.0 if job.cue == "agreeing" else 0.0, job.seed, "score")
    return rows


def _keeping(rows: ExampleSet, examples: list[Example]) -> ExampleSet:
    return replace(rows, examples=sorted(examples, key=lambda example: example.row))


def _shuffled(rows: ExampleSet, seed: int, purpose: str) -> list[Example]:
    examples = list(rows.examples)
    Random(stream_seed(seed, rows.task.name, purpose)).shuffle(examples)
    return examples


def _group(task: Task, example: Example) -> str:
    """Rows of one group stay on one side of a split: those with the same text, or the same passage."""
    return field_value(task, example.text, task.held_out_by) if task.held_out_by else text_key(task, example.text)


def _unrelated(rows: ExampleSet, others: ExampleSet) -> ExampleSet:
    used = {_group(rows.task, example) for example in others.examples}
    return replace(rows, examples=[example for example in rows.examples if _group(rows.task, example) not in used])


def _validation_split(job: Sample) -> tuple[ExampleSet, ExampleSet]:
    """The rows to draw from, and the validation rows. A text stays on the side on which an earlier task has it."""
    drawable: set[str] = set()
    validating: set[str] = set()
    for path in (*job.earlier, job.split.path):
        rows = ExampleSet.read(path)
        validating |= text_keys(_validation_rows(rows)) - drawable
        validation = _keeping(rows, among(rows, validating))
        rest = _unrelated(rows, validation)
        drawable |= text_keys(rest)
    return rest, validation


def _validation_rows(rows: ExampleSet) -> ExampleSet:
    """A share of each label's rows, whatever the seed and the sample size. Every label keeps a row to train on."""
    shuffled, class_of = _shuffled(rows, 0, "validation"), rows.task.class_of
    groups = defaultdict(list)
    for example in shuffled:
        groups[_group(rows.task, example)].append(example)
    left = Counter(class_of(example.label) for example in shuffled)
    share = min(_VALIDATION_SHARE, _MOST_VALIDATION_ROWS / len(shuffled))
    to_keep = {label: count - max(1, round(share * count)) for label, count in left.items()}
    chosen: list[Example] = []
    for group in groups.values():
        taken, first = Counter(class_of(example.label) for example in group), class_of(group[0].label)
        if left[first] > to_keep[first] and all(left[label] > count for label, count in taken.items()):
            left -= taken
            chosen += group
    return _keeping(rows, chosen)
