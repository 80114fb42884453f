"""`cgcl clean`: removes from the store what no experiment needs."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rich.filesize import decimal

from pipeline_lib.analysis.scores import read_scores
from pipeline_lib.errors import UserError
from pipeline_lib.files import remove
from pipeline_lib.jobs.calls import Call, unlock_after_kill
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.data_jobs import source_of
from pipeline_lib.spec.plan import Plan
from pipeline_lib.spec.records import EvaluationRecord, RowScores
from pipeline_lib.spec.stages import Stage
from pipeline_lib.spec.store import Store
from pipeline_lib.storage.claims import needs_of, read_claim
from pipeline_lib.storage.erasure import Erasure
from pipeline_lib.storage.inventory import Inventory

_EXPERIMENT_KEY = re.compile(rb'(^|[{,] *)"?(methods|grids)"? *:', re.IGNORECASE | re.MULTILINE)


def clean(store: Store, tasks: Sequence[str], *, dry_run: bool) -> str:
    if not store.root.is_dir():
        raise UserError(f"there is no {store.root}/ here. Run this in the folder in which the experiments ran")
    if any(call.is_alive for call in Call.all_in(store)):
        raise UserError("a workflow is running in this folder. Clean when it has ended")
    unlock_after_kill(store)
    claims = {folder: read_claim(folder) for folder in store.root.parent.iterdir() if folder.is_dir()}
    plans = _plans(store, [claim.file for claim in claims.values() if claim])
    if tasks:
        erasures = [
            Erasure(store, task, plans) for task in _with_batches(tasks, plans)
        ]  # all are checked before any is begun
        return "\n".join(erasure.carry_out(dry_run=dry_run) for erasure in erasures)
    needs = set[Path]().union(*map(needs_of, plans))
    for folder, claim in claims.items():
        needs.update(claim.needs if claim else _needs_of_tables(store, folder))
    unneeded = list(_unneeded(store, needs))
    size = decimal(sum(_size(path) for path in unneeded))
    if dry_run:
        return "\n".join([*map(str, unneeded), f"Would remove {len(unneeded)} files and folders, of {size}."])
    for path in unneeded:
        remove(path)
    return f"Removed {len(unneeded)} files and folders, of {size}."


def _plans(store: Store, claimed: list[Path]) -> list[Plan]:
    """Of every experiment's file as it now stands. Planning also settles the names of what format 1 stored."""
    beside = (file for pattern in ("*.yaml", "*.yml") for file in Path().glob(pattern) if file.is_file())
    files = {*filter(Path.is_file, claimed), *(file for file in beside if _EXPERIMENT_KEY.search(file.read_bytes()))}
    try:
        return [Plan(load_experiment(file), store) for file in sorted(files)]
    except UserError as error:
        raise UserError(
            "nothing was removed, because an experiment could not be loaded to find out which files it still needs: "
            f"{error}"
        ) from None


def _with_batches(tasks: Sequence[str], plans: list[Plan]) -> list[str]:
    """A task's name stands for those of its batches that an experiment uses."""
    sources = [source_of(job) for plan in plans for job in plan.data.values()]
    named = ([it.name for it in sources if it.whole_name == task] or [task] for task in tasks)
    return list(dict.fromkeys(name for names in named for name in names))


def _needs_of_tables(store: Store, folder: Path) -> Iterator[Path]:
    """Version 0.1 left no claim. Its scores name stages, and every data file is kept for them."""
    if not (folder / "scores.csv").is_file():
        return
    inventory = Inventory()
    stages = {Path(file).parents[1] for file in read_scores(folder)["predictions"]}
    for stage in filter(Path.is_dir, stages):
        yield from stage.glob("scores-*.json")
        while True:
            yield stage
            record = inventory.checkpoint(stage / "checkpoint")
            if not (record and isinstance(record.stage, Stage) and record.stage.previous):
                break
            stage = store.stages / record.stage.previous
    if any(map(Path.is_dir, stages)):
        yield from store.data.glob("*/*.parquet")


def _unneeded(store: Store, needs: set[Path]) -> Iterator[Path]:
    kept_data = {path.with_suffix("") for path in needs if path.suffix == ".parquet"}
    yield from (file for file in store.data.glob("*/*") if file.with_suffix("") not in kept_data)
    answers = set()
    for summary in (path for path in needs if path.suffix == ".json" and path.exists()):
        with suppress(UserError):
            answers |= {score.predictions for score in EvaluationRecord.read(summary).scores}
    answers.update([file for predictions in answers for file in RowScores.files_beside(predictions)])
    kept_tasks = set()
    for folder in store.stages.glob("*/*/*/*"):
        key = folder.relative_to(store.stages)
        if folder in needs:
            kept_tasks.add(folder.name.partition("-")[2].rpartition("-")[0])
            yield from (file for file in folder.glob("scores-*") if file.with_suffix(".json") not in needs)
            yield from (file for file in folder.glob("predictions/*") if file not in answers)
            yield from folder.glob(".partial-*")
        else:
            yield folder
            yield from (log for kind in store.logs.glob("*") for log in (kind / key).parent.glob(f"{key.name}*"))
    for file in store.shared.glob("*"):
        if not any(file.stem.rpartition("-")[0].endswith(task) for task in kept_tasks):
            yield file
    yield from store.calls.glob("*")


def _size(path: Path) -> int:
    """Frozen blocks that other stages link to are not freed, and not counted."""
    files = [file.stat() for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file()]
    return sum(file.st_size // file.st_nlink for file in files)
