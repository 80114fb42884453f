"""Notes beside each job's log whether it was submitted or has failed, from the events that Snakemake logs."""

import logging
from pathlib import Path

from snakemake_interface_logger_plugins.common import LogEvent

from pipeline_lib.files import write_text
from pipeline_lib.jobs.calls import FAILED, Call, state_file

NAMED_FAILURES = 10
_MOST_LINES = 20


class Journal(logging.Handler):
    def __init__(self, call: Call) -> None:
        super().__init__()
        self.call = call
        self.logs: dict[int, Path] = {}
        self.failed: set[Path] = set()
        """The logs of the jobs whose last attempt failed."""

    def emit(self, record: logging.LogRecord) -> None:
        fields = vars(record)
        match fields.get("event"):
            case LogEvent.JOB_INFO if fields["log"]:
                self.logs[fields["jobid"]] = log = Path(fields["log"][0])
                self.failed.discard(log)
                write_text(state_file(log), self.call.folder.name)
            case LogEvent.JOB_ERROR if fields["jobid"] in self.logs:
                self.failed.add(log := self.logs[fields["jobid"]])
                write_text(state_file(log), FAILED)
            case LogEvent.JOB_FINISHED if fields["job_id"] in self.logs:
                state_file(self.logs[fields["job_id"]]).unlink(missing_ok=True)

    def describe_failures(self, finished: set[Path]) -> str:
        """A job that never started has no log. A packed chain fails as one, though some steps have `finished`."""
        logs = sorted(log for log in self.failed - finished if log.exists() and log.stat().st_size)
        lines = ["", "Not everything finished. Running the same command again does only what is missing."]
        for log in logs[:NAMED_FAILURES]:
            lines += [f"Log: {log}", *(f"    {line}" for line in _ending(log))]
        if len(logs) > NAMED_FAILURES:
            lines.append(f"`cgcl status` lists the other {len(logs) - NAMED_FAILURES}.")
        return "\n".join(lines)


def _ending(log: Path) -> list[str]:
    """All of our own last message, or else the end of a traceback."""
    lines = log.read_text(encoding="utf-8", errors="replace").splitlines()[-_MOST_LINES:]
    starts = [number for number, line in enumerate(lines) if line.startswith("Error: ")]
    return lines[starts[0] if starts else -3 :]
