"""Erases a task's texts from a store, for `cgcl clean --rows`."""

import os
import re
from collections.abc import Sized
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.data.overlap import text_keys
from pipeline_lib.engine.checkpoints import read_record
from pipeline_lib.errors import UserError, unknown
from pipeline_lib.files import remove, write_text
from pipeline_lib.scoring.metrics import OWN_METRICS
from pipeline_lib.scoring.predictions import erase_texts, score_in
from pipeline_lib.scoring.stored import written_scores
from pipeline_lib.spec.data_jobs import erased_keys
from pipeline_lib.spec.identity import digest, slug
from pipeline_lib.spec.plan import Plan
from pipeline_lib.spec.records import CONFIDENCE_NOTE, ERASED_NOTE, RECORD_FILE, EvaluationRecord
from pipeline_lib.spec.store import Store
from pipeline_lib.spec.task import Task


def excerpt_mark(task: str) -> str:
    """A report puts this comment before and after each quotation of a task's texts, so that they can be found."""
    return f"<!-- texts {digest(task)} -->"


def _without_text_vectors(notes: dict[str, Any], task: Task) -> dict[str, Any]:
    """A label's mean of token embeddings gives away the words of its rows. No training depends on it."""
    if task.label_set not in (calibrations := notes.get(CONFIDENCE_NOTE, {})):
        return notes
    return notes | {CONFIDENCE_NOTE: {name: note for name, note in calibrations.items() if name != task.label_set}}


class Erasure:
    """Every place in the store that holds a task's texts, or texts generated to resemble them."""

    def __init__(self, store: Store, task: str, plans: list[Plan]) -> None:
        self.task, self.files, known = task, [], set()
        for file in store.data.glob("*/*.parquet"):
            known.add(name := ExampleSet.task_in(file))
            # A damaged file cannot say whose it is, but its name can.
            if name == task or (name is None and file.name.startswith(f"{slug(task)}-")):
                self.files.append(file)
        self.records, self.labels = {}, set[str]()
        for file in store.stages.glob(f"*/*/*/*/checkpoint/{RECORD_FILE}"):
            record = read_record(file.parent)
            known.update(names := [learnt.name for learnt in record.tasks])
            self.labels.update(label for learnt in record.tasks for label in learnt.labels)
            if task in names and record.notes:
                notes = record.stage.method.build().without_texts(record.notes, names.index(task), task)
                if notes != record.notes:
                    notes |= {ERASED_NOTE: [*notes.get(ERASED_NOTE, []), task]}
                notes = _without_text_vectors(notes, record.tasks[names.index(task)])
                if notes != record.notes:
                    self.records[file] = record.model_copy(update={"notes": notes})
        if task not in known:
            raise UserError(f"--rows: {unknown('task', task, sorted(filter(None, known)))}")
        answers = {file: score_in(file) for file in store.stages.glob(f"*/*/*/*/predictions/{slug(task)}-*.parquet")}
        own = {file: score for file, score in answers.items() if score and score.task == task}
        self.answers = {file: score for file, score in own.items() if score.is_written or score.off_label}
        scorings = (scoring for plan in plans for job in plan.evaluations.values() for scoring in job.scorings)
        written = (scoring for scoring in scorings if scoring.metric != "accuracy" and scoring.predictions in own)
        self.scorings = {(scoring.predictions, scoring.metric): scoring for scoring in written}
        self.summaries = list(store.stages.glob("*/*/*/*/scores-*.json"))
        mark = excerpt_mark(task).encode()
        self.pages = [page for page in store.root.parent.glob("*/report.html") if mark in page.read_bytes()]
        # Error messages quote rows.
        self.others = [*store.logs.glob(f"fetch/{slug(task)}-*"), *store.logs.glob("check/*")]
        self.others += [file for file in store.shared.glob("*") if file.stem.rpartition("-")[0].endswith(slug(task))]
        self.others += [*store.data.glob("*/.partial-*"), *store.stages.glob("*/*/*/*/.partial-*")]
        self.others += [*store.stages.glob("*/*/*/*/predictions/.partial-*"), *store.root.parent.glob("*/.partial-*")]
        self.others += [file for file, score in answers.items() if score is None]
        unrelated = {it.checkpoint.parent for plan in plans for it in plan.stages.values() if task not in it.tasks}
        self.others += [saved for saved in store.stages.glob("*/*/*/*/progress") if saved.parent not in unrelated]

    def carry_out(self, *, dry_run: bool) -> str:
        places: dict[str, Sized] = {
            "checkpoints": self.records,
            "files of answers": self.answers,
            "reports": self.pages,
        }
        holders = ", ".join(f"{len(files)} {kind}" for kind, files in places.items() if files or kind == "checkpoints")
        counts = f"{len(self.files)} data files, and the texts in {holders}"
        if dry_run:
            files = [*self.files, *self.records, *self.answers, *self.pages]
            return "\n".join([*map(str, files), f"Task {self.task}: would erase {counts}."])
        # By every metric that the user may yet choose, since nothing can be scored afterwards.
        for scoring in self.scorings.values():
            for metric in OWN_METRICS if scoring.metric in OWN_METRICS else [scoring.metric]:
                written_scores(scoring, self.answers[scoring.predictions], metric)
        for file in self.answers:
            erase_texts(file, self.labels)
        for file in self.summaries:
            with suppress(UserError):  # a damaged one
                self._erase_confusions(file)
        mark = excerpt_mark(self.task)
        for page in self.pages:
            write_text(page, re.sub(f"{mark}.*?{mark}", "", page.read_text(encoding="utf-8"), flags=re.DOTALL))
        for file in self.files:
            with suppress(UserError):
                write_text(erased_keys(file), "\n".join(sorted(text_keys(ExampleSet.read(file)))))
            file.unlink()
        for file, record in self.records.items():
            write_text(file, record.model_dump_json(indent=1))
        for path in self.others:
            remove(path)
        return f"Task {self.task}: erased {counts}. Delete its own files too, or new work will read them again."

    def _erase_confusions(self, summary: Path) -> None:
        """The file keeps its date, by which a stage's latest evaluation is told."""
        record, written = EvaluationRecord.read(summary), summary.stat().st_mtime_ns
        scores = tuple(it.without_texts(self.labels) if it.task == self.task else it for it in record.scores)
        if scores != record.scores:
            write_text(summary, record.model_copy(update={"scores": scores}).model_dump_json(indent=1))
            os.utime(summary, ns=(written, written))
