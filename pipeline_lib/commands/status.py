"""`cgcl status`: each run's progress, and what to do about each failure."""

import shlex
from collections import Counter
from pathlib import Path
from typing import get_args

from pipeline_lib.commands.job_states import State, job_states
from pipeline_lib.jobs.calls import Call
from pipeline_lib.jobs.graph import output
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.identity import digest
from pipeline_lib.spec.plan import Plan, Run, distinct_runs
from pipeline_lib.spec.stages import Evaluation, Stage
from pipeline_lib.storage.inventory import Inventory

_LOG_LINES = 5


def describe_status(config: Path) -> str:
    plan = Plan(load_experiment(config))
    inventory = Inventory()
    states, command = job_states(plan, inventory), f"cgcl run {shlex.quote(str(config))}"
    lines, tally = [], Counter[str]()
    troubles: dict[str, str] = {}
    for run in distinct_runs(plan.runs):
        job = min(_jobs(run), key=lambda job: get_args(State).index(states[job.key]))
        state = states[job.key]
        tally[state] += 1
        now = "" if state in {"done", "waiting"} else f"; {_activity(run, job)}"
        lines.append(f"{state:<12} {run.name}: {_progress(run, states)}{now}")
        for job in _jobs(run):
            if states[job.key] in {"failed", "interrupted"}:
                heading = f"{states[job.key].capitalize()}: {run.name}, {_activity(run, job)}"
                rerun = f"  Rerun: {command} {shlex.quote(str(output(job)))}"
                troubles.setdefault(job.key, "\n".join([heading, *_log_ending(job.log), rerun]))
    paragraphs = ["\n".join(lines), *troubles.values(), *inventory.describe_damage()]
    summary = [f"Runs: {', '.join(f'{tally[state]} {state}' for state in reversed(get_args(State)) if tally[state])}."]
    if tally["done"] < len(lines):
        paragraphs += _failed_preparations(plan)
        if not any(call.is_alive for call in Call.all_in(plan.store)):
            summary.append(f"No workflow is running here. To do all that is missing: {command}")
            if troubles:
                summary.append("Add your usual options to these commands, such as --profile slurm.")
    return "\n\n".join([*paragraphs, "\n".join(summary)])


def _jobs(run: Run) -> list[Stage | Evaluation]:
    jobs: list[Stage | Evaluation] = [*run.stages, *run.evaluations]
    return [*jobs, run.bare.stage, run.bare] if run.bare else jobs


def _progress(run: Run, states: dict[str, State]) -> str:
    evaluations = [*run.evaluations, *filter(None, [run.bare])]
    trained, scored = (sum(states[job.key] == "done" for job in jobs) for jobs in (run.stages, evaluations))
    return f"trained {trained}/{len(run.stages)}, scored {scored}/{len(evaluations)}"


def _activity(run: Run, job: Stage | Evaluation) -> str:
    if run.bare and (job is run.bare or job is run.bare.stage):
        return "scoring the monitored tasks on the bare model"
    verb, stage = ("training", job) if isinstance(job, Stage) else ("scoring", job.stage)
    return f"{verb} stage {len(stage.tasks)} ({stage.tasks[-1]})"


def _failed_preparations(plan: Plan) -> list[str]:
    """The jobs before training have no run of their own, but hold up every run that needs them."""
    names = {path.stem for path in plan.data if not path.exists()}
    names |= {plan.experiment.name, *plan.models, *(digest(grid.wordnet) for grid in plan.experiment.grids)}
    logs = [log for log in sorted(plan.store.logs.glob("*/*.log")) if log.stem in names and "Error" in _read(log)]
    return ["\n".join([f"Failed: {log.parent.name}", *_log_ending(log)]) for log in logs]


def _log_ending(log: Path) -> list[str]:
    ending = [f"    {line}" for line in _read(log).strip().splitlines()[-_LOG_LINES:]]
    return [f"  Log: {log}", *ending] if ending else ["  It wrote nothing to its log."]


def _read(log: Path) -> str:
    return log.read_text(encoding="utf-8", errors="replace") if log.exists() else ""
