"""`cgcl evaluate`: scores a stage, a PEFT adapter or a bare model on test rows, outside the workflow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

from pipeline_lib.commands.export import exported_tasks
from pipeline_lib.commands.outputs import check_new_file, write_csv
from pipeline_lib.commands.unseen_rows import unseen_rows
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.data.fetch import read_split
from pipeline_lib.data.wordnet import fetch_wordnet
from pipeline_lib.engine.checkpoints import checkpoint_in
from pipeline_lib.engine.saved import find_saved
from pipeline_lib.errors import UserError, unknown
from pipeline_lib.scoring.counts import count_answers
from pipeline_lib.scoring.metrics import METRICS, row_scores
from pipeline_lib.spec.batches import expanded
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.data_jobs import Split
from pipeline_lib.spec.registry import Plugins
from pipeline_lib.spec.settings import SHIPPED_ORDERS, Device, Experiment, Grid
from pipeline_lib.spec.sources import Source, resolve_source
from pipeline_lib.spec.task import Answers, Task

if TYPE_CHECKING:
    from pipeline_lib.engine.answering import Answer

COLUMNS = ("task", "test_row", "label", "prediction")
_PROMPTING: Any = {
    "chat_template": True,
    "max_answer_tokens": True,
    "answers": True,
    "train": {"max_source_tokens", "precision"},
}


class TestSet(NamedTuple):
    rows: ExampleSet
    metric: str
    is_monitor: bool


@dataclass(frozen=True)
class TestRows:
    tasks: str
    """Names of tasks or of shipped orders, with commas between them."""
    data_source: str | None = None
    config: Path | None = None
    """An experiment, for its own tasks, its mirror and its WordNet."""
    first: int | None = None

    @cached_property
    def experiment(self) -> Experiment | None:
        return load_experiment(self.config) if self.config else None

    @property
    def grid(self) -> Grid | None:
        return self.experiment.grids[0] if self.experiment else None

    def read(self, learnt: Sequence[Task]) -> list[TestSet]:
        """A batch is asked with all the labels that the model has learnt or, if none, with those of all named ones."""
        grid, own = self.grid, self.experiment.tasks if self.experiment else {}
        mirror, wordnet, monitor = (grid.data_source, grid.wordnet, grid.monitor) if grid else (None, None, ())
        known = {task.name: task.grows for task in learnt}
        usually_grows = all(known.values()) if known else bool(grid and grid.scenario == "class_incremental")
        sources = [
            resolve_source(
                name, own, self.data_source or mirror, grows=known.get(name, usually_grows and name not in monitor)
            )
            for name in self._names(own)
        ]
        if any(source.needs_wordnet for source in sources):
            fetch_wordnet(wordnet)
        splits = [self._test_rows(source, tuple(known), wordnet) for source in sources]
        met = learnt if any(known.values()) else [split.task for split in splits]
        return [
            TestSet(replace(split, examples=split.examples[: self.first]).among(met), it.metric, it.name in monitor)
            for it, split in zip(sources, splits, strict=True)
        ]

    def _test_rows(self, source: Source, learnt: tuple[str, ...], wordnet: str | None) -> ExampleSet:
        rows = unseen_rows(self.experiment, source, learnt, self.data_source) if self.experiment else None
        return rows or read_split(Split(source=source, part="test", wordnet=wordnet))

    def _names(self, own: dict[str, Any]) -> list[str]:
        given = [name.strip() for name in self.tasks.split(",") if name.strip()]
        if not given:
            raise UserError("--tasks names no task")
        names = (name for each in given for name in ([each] if each in own else SHIPPED_ORDERS.get(each, [each])))
        return list(dict.fromkeys(batch for name in names for batch in expanded([name], own)))


def evaluate(
    adapter: Path | None,
    model: str | None,
    test_rows: TestRows,
    out: Path,
    *,
    device: Device = "auto",
    max_source_tokens: int | None = None,
    chat_template: bool = True,
    metric: str | None = None,
    answers: Answers | None = None,
    plugins: Plugins = (),
    force: bool = False,
) -> str:
    if not (adapter or model):
        raise UserError("say what to score: --adapter for a stage or an adapter, or --model alone for the bare model")
    check_new_file(out, may_replace=force or _is_earlier_output(out))
    saved = find_saved(adapter, model, plugins) if adapter and checkpoint_in(adapter) else None
    tests = test_rows.read(saved.record.tasks if saved else exported_tasks(adapter) if adapter else ())
    if metric:
        tests = _with_metric(tests, metric)

    from pipeline_lib.commands.adapters import open_adapter
    from pipeline_lib.engine.learner import Learner

    settings = test_rows.grid.model_dump(include=_PROMPTING) if test_rows.grid else {}
    settings |= {} if chat_template else {"chat_template": False}
    if saved:
        learner = Learner.open(saved, device)
        if grid := test_rows.grid:  # they train nothing, so they may have changed since the stage was saved
            changed = grid.model_dump(include={"answers", "max_answer_tokens"}, exclude_unset=True)
            learner.setup = learner.setup.model_copy(update=changed)
    elif adapter:
        learner = open_adapter(adapter, model, device, settings)
    else:
        learner = Learner(str(model), "zeroshot", device=device, **settings)
    if max_source_tokens:
        learner.tokenizer.max_source_tokens = max_source_tokens
    for rows, _, _ in tests:
        learner.check(rows.task, [example.text for example in rows.examples], learnt=rows.task.name in learner.tasks)

    table, lines = [], []
    for test in tests:
        task, examples = test.rows.task, test.rows.examples
        how = answers or ("rank" if test.is_monitor else None)
        given = learner.answer(task, [example.text for example in examples], task.name, how)
        table += [(task.name, row.row, row.label, answer.text) for row, answer in zip(examples, given, strict=True)]
        lines.append(_summary(test, given))
    write_csv(out, COLUMNS, table)
    return "\n".join([*lines, f"Wrote {out}"])


def _with_metric(tests: list[TestSet], metric: str) -> list[TestSet]:
    """Tasks with labels keep their accuracy."""
    choices = [name for name in METRICS if name != "accuracy"]
    if metric not in choices:
        raise UserError(unknown("metric", metric, choices))
    if not any(test.rows.task.is_written for test in tests):
        raise UserError("--metric is for tasks of written answers, and all of these tasks have labels")
    return [test._replace(metric=metric) if test.rows.task.is_written else test for test in tests]


def _is_earlier_output(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.readline(100).strip() == ",".join(COLUMNS).encode()


def _summary(test: TestSet, answers: Sequence["Answer"]) -> str:
    rows, texts = test.rows, [answer.text for answer in answers]
    counted, score = count_answers(rows, texts, ()), fmean(row_scores(test.metric, rows, texts))
    if rows.task.is_written:
        figure, size, unusable = f"{METRICS[test.metric].title} {score:.2f}", f"{len(texts)} rows", "empty"
    else:
        figure, size, unusable = f"{score:.2f}%", f"{counted['correct']} of {len(texts)} rows", "off-label"
    counts = {
        unusable: counted["off_label"],
        "cut off": sum(answer.cut_off for answer in answers),
        "shortened": sum(answer.shortened for answer in answers),
        "dropped from the file": rows.origin.dropped_rows,
    }
    notes = [size, *(f"{count} {what}" for what, count in counts.items() if count)]
    if rows.origin.substitute:
        notes.append("not the upstream file")
    return f"{rows.task.name}: {figure} ({', '.join(notes)})"
