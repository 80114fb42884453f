"""Tells what has become of each job, from its files and from Snakemake's records."""

from base64 import urlsafe_b64encode
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from pipeline_lib.commands.selection import trained_stages
from pipeline_lib.jobs.graph import output
from pipeline_lib.jobs.invocation import ALIVE_LOCK
from pipeline_lib.spec.identity import STORE
from pipeline_lib.spec.plan import Plan, Run
from pipeline_lib.spec.stages import Evaluation, Stage

State = Literal["failed", "interrupted", "running", "queued", "waiting", "done"]
_RECORD_NAME_LENGTH = 254


def distinct_runs(plan: Plan) -> list[Run]:
    """Several grids may plan one run. The one that scores it most often stands for them."""
    runs: dict[str, Run] = {}
    for run in plan.runs:
        runs[run.name] = max(runs.get(run.name, run), run, key=lambda each: len(each.evaluations))
    return list(runs.values())


def finished_jobs(plan: Plan) -> set[str]:
    """The keys of the stages and evaluations that need not run again."""
    trained = {stage.key for run in plan.runs for stage in trained_stages(run)}
    evaluations = plan.evaluations.values()
    return trained | {each.key for each in evaluations if each.stage.key in trained and each.summary.exists()}


def job_states(plan: Plan) -> dict[str, State]:
    finished, alive_since = finished_jobs(plan), workflow_alive_since()
    jobs: dict[str, Stage | Evaluation] = {**plan.stages, **plan.evaluations}
    return {key: _state(job, finished, alive_since) for key, job in jobs.items()}


def workflow_alive_since() -> float | None:
    """When the oldest workflow that still runs in this folder began. A killed one leaves its files but no lock."""
    starts = []
    for lock in STORE.glob(f"gates/*/{ALIVE_LOCK}"):
        try:
            with FileLock(lock, blocking=False):
                pass
        except Timeout:
            starts.append(_modified(lock.with_name("experiment.json")))
    return min(filter(None, starts), default=None)


def _state(job: Stage | Evaluation, finished: set[str], alive_since: float | None) -> State:
    if job.key in finished:
        return "done"
    needed = job.previous if isinstance(job, Stage) else job.stage.key
    if needed and needed not in finished:
        return "waiting"
    if started := _modified(_incomplete_mark(job)):
        if alive_since is None or started < alive_since:
            return "interrupted"
        return "running" if job.log.exists() else "queued"
    # When a packed chain fails, Snakemake deletes the summaries of its finished evaluations too.
    is_answered = isinstance(job, Evaluation) and all(scoring.predictions.exists() for scoring in job.scorings)
    return "failed" if job.log.exists() and not is_answered else "waiting"


def _incomplete_mark(job: Stage | Evaluation) -> Path:
    """Snakemake keeps it from a job's submission to its end."""
    name = urlsafe_b64encode(str(output(job)).encode()).decode()
    *folders, last = (name[start : start + _RECORD_NAME_LENGTH] for start in range(0, len(name), _RECORD_NAME_LENGTH))
    return Path(".snakemake/incomplete", *(f"@{folder}" for folder in folders), last)


def _modified(path: Path) -> float | None:
    """A running workflow may remove the file at any moment."""
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return None
