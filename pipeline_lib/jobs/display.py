"""What `cgcl run` shows of its jobs: live bars in a terminal, and a line for each stage in a log."""

import logging
import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text
from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from pipeline_lib.jobs.activity import Forecast, Running
from pipeline_lib.jobs.calls import Call, job_name
from pipeline_lib.jobs.captions import Captions, duration, rule_caption
from pipeline_lib.spec.plan import Plan
from pipeline_lib.spec.stages import Evaluation, Stage

_MOST_BARS = 12
_DEEDS: dict[type, str] = {Stage: "learnt", Evaluation: "scored"}
_ROUTINE_EVENTS = {LogEvent.WORKFLOW_STARTED, LogEvent.RESOURCES_INFO, LogEvent.RUN_INFO}
_ROUTINE_LINES = (
    *("Assuming unrestricted", "Building DAG", "Using shell", "Conda environments: ignored", "Group jobs: inactive"),
    # The end of a failed job's log says more than these.
    *("RuleException:\nCalledProcessError", "Exiting because a job", "WorkflowError:\nAt least one job did not"),
)


class Display(logging.Handler):
    def __init__(self, plan: Plan, call: Call) -> None:
        super().__init__()
        self.plan, self.call = plan, call
        self.has_started = self.is_local = False
        self.live: Live | None = None
        # Snakemake's own log file keeps every message.
        self.screens = [handler for handler in logger.handlers if handler.name == "DefaultStreamHandler"]
        for screen in self.screens:
            screen.addFilter(self._is_worth_showing)

    def start(self, pending: Mapping[str, Stage | Evaluation], *, is_local: bool) -> None:
        """`pending` has the jobs that train or score, by their output."""
        self.pending, self.captions, self.forecast = pending, Captions(self.plan), Forecast(pending.values())
        self.has_started, self.is_local = True, is_local
        self.running: dict[int, tuple[str, Running]] = {}
        self.planned, self.done = Counter(map(type, pending.values())), Counter[type]()
        self.stages = len({_stage(work).key for work in pending.values()})
        self.announced, self.said = set[str](), set[str]()
        self.call.watched_mark.touch()
        logger.addHandler(self)
        if pending:
            counts = f"{self.planned[Stage]:,} stage(s) to learn and {self.planned[Evaluation]:,} to score"
            _say(f"{self.plan.experiment.name}: {counts}. Each job's log is in {self.plan.store.logs}/")
        console = Console(stderr=True)
        if sys.stderr.isatty() and console.is_interactive:
            self.live = Live(console=console, get_renderable=self._bars, transient=True, redirect_stdout=False)
            self.live.start()
            self._point_screens_at_stderr()

    def stop(self) -> None:
        if self.live:
            self.live.stop()
            self._point_screens_at_stderr()

    def emit(self, record: logging.LogRecord) -> None:
        fields = vars(record)
        match fields.get("event"):
            case LogEvent.JOB_INFO if fields["log"]:
                self._add(fields["jobid"], fields["rule_name"], fields["output"][0])
            case LogEvent.JOB_ERROR if fields["jobid"] in self.running:
                _say(f"Failed: {self._remove(fields['jobid']).caption}")
            case LogEvent.JOB_FINISHED if fields["job_id"] in self.running:
                self._finish(self._remove(fields["job_id"]))

    def _add(self, number: int, rule: str, output: str) -> None:
        name, work = job_name(output), self.pending.get(output)
        verb = "learning" if isinstance(work, Stage) else "scoring"
        caption = f"{self.captions.of(_stage(work))}, {verb}" if work else rule_caption(rule)
        self.running[number] = name, Running(caption, work, self.call.progress_file(name))

    def _remove(self, number: int) -> Running:
        """Pass on the job's warnings, each once in a call."""
        name, job = self.running.pop(number)
        with suppress(FileNotFoundError):
            for line in self.call.warnings_file(name).read_text(encoding="utf-8", errors="replace").splitlines():
                if line not in self.said:
                    self.said.add(line)
                    _say(line)
        for file in (job.progress_file, self.call.warnings_file(name)):
            file.unlink(missing_ok=True)
        return job

    def _finish(self, job: Running) -> None:
        """A stage gets its line when it is learnt, since its scoring may come much later."""
        if not job.work:
            return
        self.forecast.add(job)
        kind, stage = type(job.work), _stage(job.work)
        self.done[kind] += 1
        if self.live or stage.key in self.announced:
            return
        self.announced.add(stage.key)
        took = f" in {duration(job.seconds)}" * self.is_local  # on a cluster, that would count the queue
        _say(f"[{len(self.announced)}/{self.stages}] {self.captions.of(stage)} {_DEEDS[kind]}{took}")
        if len(self.announced) == self.stages and (left := self.planned[Evaluation] - self.done[Evaluation]):
            _say(f"{left:,} stage(s) are still to be scored.")

    def _bars(self) -> Table:
        jobs = [job for _, job in self.running.copy().values()]
        for job in jobs:
            job.look()
        columns = Column(ratio=3, overflow="fold"), Column(ratio=1), Column(width=13, justify="right")
        table = Table.grid(*columns, padding=(0, 1), expand=True)
        if self.done.total() < self.planned.total():
            counts = (f"{self.done[kind]:,} of {self.planned[kind]:,} {deed}" for kind, deed in _DEEDS.items())
            heading = Text(f"Stages: {', '.join(counts)}", style="bold")
            bar = ProgressBar(self.planned.total(), self.done.total())
            table.add_row(heading, bar, _left(self.forecast.seconds_left(jobs)))
        for job in sorted(jobs, key=lambda job: job.began is None)[:_MOST_BARS]:
            if job.began:
                table.add_row(Text(job.caption), ProgressBar(1, job.share), _left(job.seconds_left))
            else:
                table.add_row(
                    Text(job.caption), ProgressBar(None), duration(job.seconds) if self.is_local else "submitted"
                )
        if len(jobs) > _MOST_BARS:
            table.add_row(f"and {len(jobs) - _MOST_BARS} more jobs")
        return table

    def _is_worth_showing(self, record: logging.LogRecord) -> bool:
        """Until the start, Snakemake may have news of its own, such as that it is building an environment."""
        event = vars(record).get("event")
        if event in _ROUTINE_EVENTS or str(record.msg).startswith(_ROUTINE_LINES):
            return False
        if event == LogEvent.JOB_ERROR:
            return not self.is_local  # it holds the scheduler's reason
        return record.levelno > logging.INFO or not self.has_started

    def _point_screens_at_stderr(self) -> None:
        """While the bars are live, that is a stream which prints above them."""
        screen: Any
        for screen in self.screens:
            screen.setStream(sys.stderr)


def _stage(work: Stage | Evaluation) -> Stage:
    return work if isinstance(work, Stage) else work.stage


def _left(seconds: float | None) -> str:
    return "" if seconds is None else f"{duration(seconds)} left"


def _say(line: str) -> None:
    print(line, file=sys.stderr)
