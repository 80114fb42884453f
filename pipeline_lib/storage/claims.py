"""Which experiment's file a `results/<name>/` folder belongs to, and what in the store its tables rest on."""

import os
from contextlib import suppress
from pathlib import Path

from pipeline_lib.errors import UserError
from pipeline_lib.files import write_text
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.plan import Plan
from pipeline_lib.spec.records import Record
from pipeline_lib.storage.readable import readable_runs

CLAIM_FILE = ".experiment.json"


class Claim(Record):
    file: Path
    needs: tuple[Path, ...]


def read_claim(folder: Path) -> Claim | None:
    with suppress(UserError):
        return Claim.read(folder / CLAIM_FILE)
    return None


def refuse_taken_name(plan: Plan, file: Path) -> None:
    """The name is free again once the other file is gone or has another."""
    owner = earlier.file if (earlier := read_claim(plan.folder)) else file
    if owner.is_file() and not owner.samefile(file) and _name_in(owner) == plan.experiment.name:
        raise UserError(
            f"{file} and {owner} are both named {plan.experiment.name!r}, so one would overwrite the other's tables in "
            f"{plan.folder}/. Change `name` in one of them, which retrains nothing"
        )


def claim(plan: Plan, file: Path) -> None:
    """Also remember what the experiment's files hold, so that they may be deleted."""
    refuse_taken_name(plan, file)
    inside = Path(os.path.relpath(file))
    owner = file.absolute() if inside.parts[0] == ".." else inside
    write_text(plan.folder / CLAIM_FILE, Claim(file=owner, needs=tuple(sorted(needs_of(plan)))).model_dump_json())
    plan.sightings.keep()
    plan.format_1.save(even_if_empty=True)


def needs_of(plan: Plan) -> set[Path]:
    """Data files, stages' folders and evaluations, with those from earlier releases that are still shown."""
    shown = [readable.run for readable in readable_runs(plan, plan.runs)]
    stages = plan.stages | {stage.key: stage for run in shown for stage in run.stages}
    evaluations = plan.evaluations | {job.key: job for run in shown for job in run.evaluations}
    folders = (stage.checkpoint.parent for stage in stages.values())
    return {*plan.data, *folders, *(job.summary for job in evaluations.values())}


def _name_in(file: Path) -> str | None:
    with suppress(UserError):
        return load_experiment(file).name
    return None
