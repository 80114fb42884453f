"""Snakemake's Slurm executor, made to wait for room in a full queue and to notice every job that has ended."""

import getpass
import os
import re
import subprocess
import threading
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from snakemake_executor_plugin_slurm import Executor
from snakemake_executor_plugin_slurm.utils import set_gres_string
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

PATIENCE_SECONDS = 3600
"""How long Slurm may refuse a job while the user has none in the queue."""
_NO_ROOM = re.compile(r"(Max|Grp)SubmitJob|temporarily una|queue full|controller \(connect failure")
_NAMED_LIMIT = re.compile(r"\b(Assoc|QOS|Max)[A-Z]")
_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED"),
    *("SPECIAL_EXIT", "TIMEOUT"),
}
_GONE = "no longer listed"
_STUCK = re.compile(r"launch.failed.requeued.held|JobHoldMaxRequeue")


class PatientExecutor(Executor):
    def __init__(self, workflow: Any, logger: Any) -> None:
        # Before the base class starts the thread that polls.
        self.held: deque[Any] = deque()
        self.submitting = threading.Lock()
        self.refusal = ""
        self.refused_alone_since: float | None = None
        self.is_cancelled = False
        self.clusters: set[str] = set()
        for job in {job.rule.name: job for job in workflow.dag.needrun_jobs() if not job.is_local}.values():
            _check_gpu_request(job)
        super().__init__(workflow, logger)

    def run_job(self, job: Any) -> None:
        self.clusters.update(filter(None, map(job.resources.get, ("cluster", "clusters", "slurm_cluster"))))
        with self.submitting:
            if self.held or self.is_cancelled:
                self.held.append(job)
            else:
                super().run_job(job)

    def report_job_error(self, job_info: SubmittedJobInfo, msg: str | None = None, **options: Any) -> None:
        answer = (msg or "").partition("sbatch call:")[0].strip()
        if job_info.external_jobid is None and _says_no_room(answer):
            if not self.refusal:
                self.logger.warning(
                    f"Slurm is not accepting more jobs for now, so they will be submitted later. {answer}"
                )
            self.refusal = answer
            self.held.appendleft(job_info.job)
        else:
            _mark_reported(job_info)
            super().report_job_error(job_info, msg, **options)

    def report_job_success(self, job_info: SubmittedJobInfo) -> None:
        _mark_reported(job_info)
        super().report_job_success(job_info)

    async def check_active_jobs(self, active_jobs: list[SubmittedJobInfo]) -> AsyncIterator[SubmittedJobInfo]:
        """Ask the controller about each job that the plugin leaves open.

        The plugin waits for ever for one that is preempted, unlisted or "CANCELLED by" someone, and it forgets them
        all when its query fails.
        """
        async for _ in super().check_active_jobs(active_jobs):
            pass
        open_jobs = [job for job in active_jobs if not (job.aux or {}).get("is_reported")]
        queue = self.read_queue() if open_jobs else None
        for job in open_jobs:
            if queue is None or not self.settle(job, queue.get(str(job.external_jobid), _GONE)):
                yield job

    def settle(self, job: SubmittedJobInfo, state: str) -> bool:
        """Report a job that has ended. It must seem so twice running, as a requeued one passes through such states."""
        assert job.aux is not None
        seemed_over = job.aux.get("seems_over")
        job.aux["seems_over"] = not _is_alive(state)
        if not (seemed_over and job.aux["seems_over"]):
            return False
        if state.startswith("COMPLETED"):
            self.report_job_success(job)
        else:
            with suppress(WorkflowError):  # a held job must not wake up beside its successor
                self.cancel_jobs([job])
            message = f"Slurm job {job.external_jobid} will not finish: it is {state.removesuffix(' None')}. "
            self.report_job_error(job, message, aux_logs=[str(job.aux["slurm_logfile"])])
        return True

    def read_queue(self) -> dict[str, str] | None:
        """The state of each of the user's jobs, with its reason. None if Slurm does not answer."""
        command = ["squeue", "--noheader", "--all", "--array", "--states=all", "--format=%i|%T|%r"]
        command += [f"--user={getpass.getuser()}", *(["--clusters=all"] if self.clusters else [])]
        unfiltered = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
        try:
            listing = subprocess.run(command, env=unfiltered, capture_output=True, text=True, check=True, timeout=60)
        except (OSError, subprocess.SubprocessError):
            return None
        return {
            job: " ".join(state) for job, *state in (line.split("|") for line in listing.stdout.splitlines()) if state
        }

    async def sleep(self) -> None:
        """After each status check, submit held jobs until one is refused."""
        with self.submitting:
            waiting = len(self.held)
            while self.held and not self.is_cancelled:
                job = self.held.popleft()
                super().run_job(job)
                if self.held and self.held[0] is job:
                    break
            is_stalled = 0 < waiting == len(self.held) and not self.active_jobs
        self.keep_patience(is_stalled)
        await super().sleep()

    def keep_patience(self, is_stalled: bool) -> None:
        """With none of the user's jobs in the way, the limit may be zero, and waiting would never end."""
        if not is_stalled or any(map(_is_alive, (self.read_queue() or {}).values())):
            self.refused_alone_since = None
        elif self.refused_alone_since is None:
            self.refused_alone_since = time.monotonic()
        elif time.monotonic() - self.refused_alone_since > PATIENCE_SECONDS:
            raise WorkflowError(
                f"Slurm has refused every job for {PATIENCE_SECONDS // 60} minutes, though you have none in its queue. "
                f"Check the profile's account, partition and qos, then run the same command again. {self.refusal}"
            )

    def cancel(self) -> None:
        self.is_cancelled = True
        with self.submitting:  # a submission under way must end first, or its job would be left behind
            pass
        super().cancel()


def _says_no_room(answer: str) -> bool:
    """One sentence of sbatch's covers limits on count, size and time. A line before it may name which."""
    return bool(_NO_ROOM.search(answer) or ("job submit limit" in answer and not _NAMED_LIMIT.search(answer)))


def _is_alive(state: str) -> bool:
    return state != _GONE and state.partition(" ")[0] not in _ENDED and not _STUCK.search(state)


def _mark_reported(job: SubmittedJobInfo) -> None:
    job.aux = (job.aux or {}) | {"is_reported": True}


def _check_gpu_request(job: Any) -> None:
    """The plugin would refuse it only after all downloads, and then for each attempt of each job."""
    try:
        set_gres_string(job)
    except WorkflowError as error:
        raise WorkflowError(
            f"Rule {job.rule.name}: {error}\nSnakemake's Slurm plugin takes no hyphen or comma in gres or gpu_model. "
            """Ask for such cards with slurm_extra: "'--gpus-per-node=a100-80gb:2'" instead."""
        ) from None
