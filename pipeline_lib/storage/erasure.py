"""Erases a task's texts from a store, for `cgcl clean --rows`."""

import re
from contextlib import suppress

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
from pipeline_lib.spec.records import ERASED_NOTE, RECORD_FILE
from pipeline_lib.spec.store import Store


def excerpt_mark(task: str) -> str:
    """A report puts this comment before and after each quotation of a task's texts, so that they can be found."""
    return f"<!-- texts {digest(task)} -->"


class Erasure:
    """Every place in the store that holds a task's texts, or texts generated to resemble them."""

    def __init__(self, store: Store, task: str, plans: list[Plan]) -> None:
        self.task, self.files, known = task, [], set()
        for file in store.data.glob("*/*.parquet"):
            known.add(name := ExampleSet.task_in(file))
            # A damaged file cannot say whose it is, but its name can.
            if name == task or (name is None and file.name.startswith(f"{slug(task)}-")):
                self.files.append(file)
        self.records = {}
        for file in store.stages.glob(f"*/*/*/*/checkpoint/{RECORD_FILE}"):
            record = read_record(file.parent)
            known.update(names := [learnt.name for learnt in record.tasks])
            if task in names and record.notes:
                notes = record.stage.method.build().without_texts(record.notes, names.index(task), task)
                if notes != record.notes:
                    notes |= {ERASED_NOTE: [*notes.get(ERASED_NOTE, []), task]}
                    self.records[file] = record.model_copy(update={"notes": notes})
        if task not in known:
            raise UserError(f"--rows: {unknown('task', task, sorted(filter(None, known)))}")
        answers = {file: score_in(file) for file in store.stages.glob(f"*/*/*/*/predictions/{slug(task)}-*.parquet")}
        self.written = {file: it for file, it in answers.items() if it and it.task == task and it.is_written}
        scorings = (scoring for plan in plans for job in plan.evaluations.values() for scoring in job.scorings)
        self.scorings = {(it.predictions, it.metric): it for it in scorings if it.predictions in self.written}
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
        places = {"checkpoints": self.records, "files of written answers": self.written, "reports": self.pages}
        holders = ", ".join(f"{len(files)} {kind}" for kind, files in places.items() if files or kind == "checkpoints")
        counts = f"{len(self.files)} data files, and the texts in {holders}"
        if dry_run:
            files = [*self.files, *self.records, *self.written, *self.pages]
            return "\n".join([*map(str, files), f"Task {self.task}: would erase {counts}."])
        # By every metric that the user may yet choose, since nothing can be scored afterwards.
        for scoring in self.scorings.values():
            for metric in OWN_METRICS if scoring.metric in OWN_METRICS else [scoring.metric]:
                written_scores(scoring, self.written[scoring.predictions], metric)
        for file in self.written:
            erase_texts(file)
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
