"""Starts training or evaluation on the job's devices: in this process, or as ranks under torchrun."""

import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

from filelock import FileLock

from pipeline_lib.engine.checkpoints import read_record
from pipeline_lib.errors import UserError
from pipeline_lib.files import write_text
from pipeline_lib.jobs.calls import Call
from pipeline_lib.jobs.kinds import run_job
from pipeline_lib.jobs.placement import placed
from pipeline_lib.jobs.threads import THREAD_LIMITS
from pipeline_lib.spec.identity import digest
from pipeline_lib.spec.stages import Evaluation, Stage
from pipeline_lib.storage.inventory import Inventory


def train(stage: Stage, granted: int, is_forced: bool = False) -> None:
    """A checkpoint that is there stays until its successor is complete."""
    with _alone(stage.marker):
        if Inventory().record(stage) and not is_forced:
            print(f"{stage.key} is already trained", file=sys.stderr)
        else:
            for leftover in stage.marker.parent.glob(".partial-*"):
                shutil.rmtree(leftover, ignore_errors=True)
            with placed(stage, granted) as (here, ranks):
                _start("train-rank", here, ranks)
        # Snakemake ignores a newer input whose content is the same, so the marker must change with the weights.
        write_text(stage.marker, read_record(stage.checkpoint).weights_sha256)


def evaluate(evaluation: Evaluation, granted: int, is_forced: bool = False) -> None:
    with _alone(evaluation.marker):
        if Inventory().is_complete(evaluation) and not is_forced:
            print(f"{evaluation.key} is already scored", file=sys.stderr)
        else:
            with placed(evaluation.stage, granted) as (here, ranks):
                _start("evaluate-rank", evaluation.model_copy(update={"stage": here, "is_forced": is_forced}), ranks)
        write_text(evaluation.marker, digest(evaluation.summary.read_text()))


def _alone(marker: Path) -> FileLock:
    """A cluster job may outlive the call that submitted it, and meet the same job of the next call."""
    marker.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(marker.with_name(f".{marker.stem}.lock"))


def _start(kind: str, job: Stage | Evaluation, ranks: int) -> None:
    os.environ["HF_HUB_OFFLINE"] = "1"
    # A container's own launcher may have set these, and the engine would wait for ranks that never come.
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
        os.environ.pop(name, None)
    # Written at once, so that even a job killed while it loads the model leaves a log.
    print(f"{job.key}: {ranks} process(es) on {socket.gethostname()}", file=sys.stderr, flush=True)
    if ranks == 1:
        run_job(kind, job.model_dump_json())
    else:
        with tempfile.TemporaryDirectory(prefix="cgcl-") as folder:
            Call(Path(folder)).describe_jobs({kind: job.model_dump_json()})
            torchrun(ranks, ["--module", "pipeline_lib.jobs", kind, folder, kind])


def torchrun(ranks: int, command: list[str]) -> None:
    """Run `command` once for each rank, on a free port and with a scratch folder that no other job uses."""
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.run import main

    threads = max(1, int(os.environ.get("OMP_NUM_THREADS", ranks)) // ranks)
    with tempfile.TemporaryDirectory(prefix="cgcl-") as scratch:
        os.environ.update(dict.fromkeys(THREAD_LIMITS, str(threads)), TMPDIR=scratch, TRITON_CACHE_DIR=scratch)
        # torchrun expands ${...} in its arguments, and reads $$ as $.
        escaped = [argument.replace("$", "$$") for argument in command]
        try:
            main(["--standalone", f"--nproc-per-node={ranks}", f"--log-dir={scratch}", *escaped])
        except ChildFailedError as error:
            rank, failure = error.get_first_failure()
            raise UserError(f"rank {rank} ended with status {failure.exitcode}; its own message is above") from None
