"""One call of Snakemake: the experiment that it runs, and what happens before and after its jobs."""

import atexit
import os
import shutil
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from filelock import FileLock
from snakemake.logging import logger
from snakemake.settings.types import DeploymentMethod
from snakemake.utils import available_cpu_count

from pipeline_lib.errors import UserError
from pipeline_lib.files import BUNDLE
from pipeline_lib.jobs.audit import audit
from pipeline_lib.jobs.calls import PARENT_VARIABLE, Call, job_name, unlock_after_kill, when
from pipeline_lib.jobs.display import Display
from pipeline_lib.jobs.graph import Graph
from pipeline_lib.jobs.journal import Journal
from pipeline_lib.jobs.model_checks import check_models
from pipeline_lib.jobs.preparation import WordNet
from pipeline_lib.jobs.report import report_marker, write_report
from pipeline_lib.jobs.threads import is_whole_small_machine
from pipeline_lib.jobs.warm.client import DATA, FOLDER_VARIABLE, MODEL
from pipeline_lib.jobs.warm.owner import warm_processes
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.plan import Plan
from pipeline_lib.spec.schema import Schema
from pipeline_lib.spec.settings import Experiment
from pipeline_lib.storage.claims import claim, refuse_taken_name
from pipeline_lib.storage.inventory import finished_jobs

PACK_SETTING = "pack_chains"
CALL_VARIABLE = "CGCL_CALL"
_EXPERIMENT = "experiment"
_DEFAULT_JOBS_PER_SECOND = 100


class Invocation:
    def __init__(self, workflow: Any) -> None:
        """`workflow` is the object of that name in a Snakefile."""
        self.workflow = workflow
        overrides = dict(workflow.config_settings.config)
        self.packs_chains = str(overrides.pop(PACK_SETTING, False)).lower() in {"true", "yes", "1"}
        self.file, *others = map(Path, workflow.overwrite_configfiles or [BUNDLE / "config" / "config.yaml"])
        if others:
            raise UserError(
                "an experiment must be described in a single file. Give --configfile once, and use --config to "
                "override its keys"
            )
        if workflow.remote_exec and CALL_VARIABLE in os.environ:
            # Queued jobs plan the experiment again, maybe days later. They must not see edits made meanwhile.
            self.call = Call(Path(os.environ[CALL_VARIABLE]))
            self.plan = Plan(Experiment.model_validate_json(self.call.description(_EXPERIMENT)))
        else:
            self.plan = Plan(load_experiment(self.file, overrides))
            self.call = Call.new(self.plan.store)
        self.graph = Graph(self.plan, self.call.folder)
        self.report_marker = report_marker(self.plan)
        self.journal, self.has_failed = Journal(self.call), False
        self.to_mend: list[Path] = []
        self.is_stopping = False
        self.uses_conda = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
        shown = workflow.output_settings
        is_plain = shown.dryrun or shown.verbose or shown.printshellcmds or shown.show_failed_logs
        is_ours = workflow.is_main_process and PARENT_VARIABLE in os.environ
        self.display = Display(self.plan, self.call) if is_ours and not is_plain else None
        self.until_exit = ExitStack()
        atexit.register(self.until_exit.close)
        os.environ.pop(FOLDER_VARIABLE, None)  # a cluster job inherits that of the submitting host
        if workflow.is_main_process:
            self._put_store_in_order()
        elif self.packs_chains:
            self.until_exit.enter_context(warm_processes([MODEL], start_now=False))

    @property
    def checks_before_report(self) -> list[Path]:
        """What format 1 finished has not met today's checks, which otherwise come only before unfinished jobs."""
        is_due = self.workflow.is_main_process and self.plan.format_1.has_stages and not self.report_marker.exists()
        return [self.graph.checked] * is_due

    def start(self) -> None:
        if self.workflow.touch:
            return
        call, dag = self.call, self.workflow.dag
        claim(self.plan, self.file)
        pending = {str(job.output[0]): job for job in dag.needrun_jobs() if job.output}
        stage_jobs = {output: job for output, job in pending.items() if job.rule.name in {"train", "evaluate"}}
        self._warm_up(has_stage_jobs=bool(stage_jobs))
        self._drop_idle_rate_limit()
        described = {job_name(output): self._job(output).model_dump_json() for output in pending}
        call.describe_jobs(described | {_EXPERIMENT: self.plan.experiment.model_dump_json()})
        os.environ[CALL_VARIABLE] = str(call.folder)
        # Snakemake also calls a job forced if a killed call left it incomplete, though its work may be finished.
        asked = self.workflow.dag_settings
        for output, job in stage_jobs.items():
            if (asked.forceall or asked.forcetargets or asked.forcerun) and dag.reason(job).forced:
                call.forced_mark(job_name(output)).touch()
        if self.workflow.local_exec:
            call.local_mark.touch()
        self.alive = FileLock(call.lock_file, thread_local=False)
        self.alive.acquire()
        logger.addHandler(self.journal)
        signal.signal(signal.SIGTERM, lambda *_: self._stop())
        if parent := os.environ.pop(PARENT_VARIABLE, None):
            when(lambda: os.getppid() != int(parent), self._stop)
        if stage_jobs and (self.plan.folder / "scores.csv").exists():
            self._report_so_far()  # or the old numbers would stand under the new settings until the end
        if self.display:
            self.until_exit.callback(self.display.stop)
            jobs: dict[str, Any] = {output: self.graph.jobs[output] for output in stage_jobs}
            self.display.start(jobs, is_local=self.workflow.local_exec)

    def succeed(self) -> None:
        self.until_exit.close()
        shutil.rmtree(self.call.folder, ignore_errors=True)

    def fail(self) -> None:
        self.succeed()
        self.has_failed = True
        if any(evaluation.summary.exists() for evaluation in self.plan.evaluations.values()):
            print(self._report_so_far(), flush=True)

    def sign_off(self) -> None:
        """The last words: the table, or what failed. Snakemake calls no hook when there is nothing to do."""
        if self.has_failed:
            plan, done = self.plan, finished_jobs(self.plan)
            logs = {job.log for jobs in (plan.stages, plan.evaluations) for key, job in jobs.items() if key in done}
            print(self.journal.describe_failures(logs), file=sys.stderr)
        elif self.workflow.executor_plugin and not self.workflow.dryrun and self.report_marker.exists():
            claim(self.plan, self.file)
            print(self._with_path(self.report_marker.read_text(encoding="utf-8")))

    def _warm_up(self, *, has_stage_jobs: bool) -> None:
        is_local = self.workflow.local_exec
        if is_local and is_whole_small_machine(self.workflow.resource_settings.cores or 1, available_cpu_count()):
            os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # or a waiting thread would spin on the core that another needs
        # On a submitting host only `check` needs torch, which would then stay in memory for days.
        names = [MODEL, DATA] if has_stage_jobs and is_local else [DATA]
        self.until_exit.enter_context(warm_processes(names, start_now=not self.uses_conda))

    def _drop_idle_rate_limit(self) -> None:
        """Snakemake's default limit is never reached, yet it sets a timer for each finished job. Each timer weighs
        all ready jobs again every second, and the last one holds up the exit.
        """
        limiter = self.workflow.scheduler.job_rate_limiter
        if limiter and limiter.max_jobs >= _DEFAULT_JOBS_PER_SECOND * limiter.timespan:
            self.workflow.scheduler.job_rate_limiter = None

    def _put_store_in_order(self) -> None:
        refuse_taken_name(self.plan, self.file)
        if not any(call.is_alive for call in Call.all_in(self.plan.store)):  # its markers are not ours to change
            unlock_after_kill(self.plan.store)
            for file in audit(self.plan):
                print(f"{file} is damaged, and will be made again.", file=sys.stderr)
                self.to_mend += [file] * (file in self.plan.data and self.graph.can_make(file))
        for path in self.plan.sightings.gone:
            print(
                f"{path} is gone. Continuing with the data and results that earlier runs stored from it.",
                file=sys.stderr,
            )
        self.graph.refuse_lost_rows()
        check_models(self.plan, is_dry=True)

    def _job(self, output: str) -> Schema:
        graph, name = self.graph, Path(output).name
        if output in graph.jobs:
            return graph.jobs[output]
        if name.startswith("wordnet-"):
            return WordNet(location=graph.wordnets[name.removeprefix("wordnet-")])
        return self.plan.models.get(name.removeprefix("model-")) or self.plan.experiment

    def _stop(self) -> None:
        """As Ctrl-C would, which reaches the local jobs too. They end when the lock is freed."""
        if not self.is_stopping:  # a second interrupt would break off the cleaning up
            self.is_stopping = True
            self.alive.release()
            os.kill(os.getpid(), signal.SIGINT)

    def _report_so_far(self) -> str:
        try:
            return self._with_path(write_report(self.plan))
        except UserError as error:
            return f"No report: {error}"

    def _with_path(self, table: str) -> str:
        return f"{table}\n\nReport: {self.plan.folder / 'report.html'}"
