"""One call of Snakemake: the experiment that it runs, and what happens before and after its jobs."""

import os
import shlex
import shutil
import sys
from contextlib import suppress
from importlib.metadata import files
from pathlib import Path
from typing import Any

from filelock import FileLock

from pipeline_lib.errors import UserError
from pipeline_lib.files import BUNDLE, write_text
from pipeline_lib.jobs.graph import Graph
from pipeline_lib.jobs.report import report_marker, write_report
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.identity import digest
from pipeline_lib.spec.plan import Plan
from pipeline_lib.spec.settings import Experiment
from pipeline_lib.spec.stages import Evaluation, Stage

PACK_SETTING = "pack_chains"
SNAPSHOT_VARIABLE = "CGCL_SUBMITTED_EXPERIMENT"
NAMED_FAILURES = 10
ALIVE_LOCK = "alive.lock"


class Invocation:
    def __init__(self, workflow: Any) -> None:
        """`workflow` is the object of that name in a Snakefile."""
        self.workflow = workflow
        overrides = dict(workflow.config_settings.config)
        self.packs_chains = str(overrides.pop(PACK_SETTING, False)).lower() in {"true", "yes", "1"}
        self.plan = Plan(self._experiment(overrides))
        self.graph = Graph(self.plan)
        self.report_marker = report_marker(self.plan)
        self.failures: list[Path] | None = None

    def _experiment(self, overrides: dict[str, Any]) -> Experiment:
        if self.workflow.remote_exec and SNAPSHOT_VARIABLE in os.environ:
            return Experiment.model_validate_json(Path(os.environ[SNAPSHOT_VARIABLE]).read_bytes())
        file, *others = self.workflow.overwrite_configfiles or [BUNDLE / "config" / "config.yaml"]
        if others:
            raise UserError("one file describes an experiment whole: give one --configfile, and --config for changes")
        return load_experiment(Path(file), overrides)

    def python(self, uses_conda: bool) -> str:
        """The start of each job's command."""
        if not uses_conda:
            return shlex.quote(sys.executable)
        # The environment holds only the dependencies. Links add this package, without whatever lies beside it.
        package = Path(__file__).resolve().parents[1]
        metadata = [Path(file.locate()).parent for file in files("cgcl") or [] if file.name == "METADATA"]
        links = Path(".snakemake", "cgcl", digest(*map(str, (package, *metadata)))).absolute()
        links.mkdir(parents=True, exist_ok=True)
        for target in (package, *metadata):
            with suppress(FileExistsError):
                (links / target.name).symlink_to(target)
        return f"PYTHONPATH={shlex.quote(str(links))} python"

    def start(self) -> None:
        if self.workflow.touch:
            return
        # Queued jobs plan the experiment again, maybe days later. They must not see edits made meanwhile.
        snapshot = self.graph.gates.absolute() / "experiment.json"
        write_text(snapshot, self.plan.experiment.model_dump_json())
        os.environ[SNAPSHOT_VARIABLE] = str(snapshot)
        # Held until this process ends, so that `cgcl status` can tell a running workflow from a killed one.
        self.alive = FileLock(snapshot.with_name(ALIVE_LOCK)).acquire()
        dag = self.workflow.dag
        pending = [job for job in dag.needrun_jobs() if job.rule.name in {"train", "evaluate"}]
        for job in pending:
            if dag.reason(job).forced:
                _discard(self.graph.jobs[job.output[0]])
        if pending and (self.plan.folder / "scores.csv").exists():
            self._report_so_far()  # or the old numbers would stand under the new settings until the end

    def succeed(self) -> None:
        shutil.rmtree(self.graph.gates, ignore_errors=True)

    def fail(self) -> None:
        self.succeed()
        self.failures = sorted(log for job in self.workflow.scheduler.failed for log in _last_log(job))
        if any(evaluation.summary.exists() for evaluation in self.plan.evaluations.values()):
            print(self._report_so_far())

    def _report_so_far(self) -> str:
        try:
            return write_report(self.plan)
        except UserError as error:
            return f"No report: {error}"

    def sign_off(self) -> None:
        """The last words: the table, or what failed. Snakemake calls no hook when there is nothing to do."""
        if self.failures is not None:
            print(_describe(self.failures), file=sys.stderr)
        elif self.workflow.executor_plugin and not self.workflow.dryrun and self.report_marker.exists():
            print(self.report_marker.read_text(encoding="utf-8"))


def _discard(job: object) -> None:
    """Remove what a forced job would otherwise find and reuse."""
    if isinstance(job, Stage):
        shutil.rmtree(job.marker.parent, ignore_errors=True)
    elif isinstance(job, Evaluation):
        job.summary.unlink(missing_ok=True)
        for scoring in job.scorings:
            if scoring.decided_by == job.stage.key:
                scoring.predictions.unlink(missing_ok=True)


def _last_log(job: Any) -> list[Path]:
    """In a packed chain, that of the step which was running. A job that never started has none."""
    logs = [Path(log) for step in (job if job.is_group() else [job]) for log in step.log]
    written = [log for log in logs if log.exists() and log.stat().st_size]
    return sorted(written, key=lambda log: log.stat().st_mtime_ns)[-1:]


def _describe(logs: list[Path]) -> str:
    lines = ["", "Not everything finished. Running the same command again does only what is missing."]
    for log in logs[:NAMED_FAILURES]:
        ending = log.read_text(encoding="utf-8", errors="replace").splitlines()[-3:]
        lines += [f"Log: {log}", *(f"    {line}" for line in ending)]
    if len(logs) > NAMED_FAILURES:
        lines.append(f"`cgcl status` lists the other {len(logs) - NAMED_FAILURES}.")
    return "\n".join(lines)
