"""Finds the very model that a checkpoint was trained on, from any working folder."""

from pathlib import Path

from pipeline_lib.data.model_files import obtain_model
from pipeline_lib.errors import UserError
from pipeline_lib.spec.format_1 import is_key_of
from pipeline_lib.spec.models import ModelRef, resolve_model
from pipeline_lib.spec.records import StageRecord
from pipeline_lib.spec.stages import Stage


def base_model_folder(checkpoint: Path, record: StageRecord, named: str | None = None) -> Path:
    """`named` is where the user says that the model is now."""
    trained_on = record.stage.model
    given = resolve_model(named) if named else None
    folder = (
        _local_model(checkpoint, record, given) if trained_on.is_folder else _hub_model(record, given or trained_on)
    )
    if folder is None:
        other = f"{named} is another model" if given else "that folder has changed since"
        raise UserError(f"{checkpoint} was trained on {trained_on.name} ({record.model_revision}), and {other}")
    return folder


def working_folder(checkpoint: Path, record: StageRecord) -> Path | None:
    """Where a stage's relative paths start, unless it has been copied out of its store."""
    parts, own = checkpoint.absolute().parts, record.stage.checkpoint.parts if isinstance(record.stage, Stage) else None
    return Path(*parts[: -len(own)]) if own and parts[-len(own) :] == own else None


def _hub_model(record: StageRecord, given: ModelRef) -> Path | None:
    trained_on, revision = record.stage.model, record.model_revision
    named = given.revision
    if given.is_folder:
        folder = obtain_model(given).resolve()
    elif given.repository == trained_on.repository:
        folder = obtain_model(given, named if named and given.name != trained_on.name else revision)
    else:
        return None
    return folder if folder.name == revision else None  # the cache names each snapshot by its commit


def _local_model(checkpoint: Path, record: StageRecord, given: ModelRef | None) -> Path | None:
    trained_on = record.stage.model
    if given is None:
        folder = (working_folder(checkpoint, record) or Path.cwd()) / Path(trained_on.name).expanduser()
        if not (folder / "config.json").is_file():
            raise UserError(
                f"{checkpoint} was trained on the model in {trained_on.name}, which is not there now. "
                "Say where it is with --model"
            )
        given = resolve_model(str(folder))
    if not given.is_folder:
        return None
    folder = obtain_model(given)
    return folder if given.key == trained_on.key or is_key_of(trained_on.key, folder) else None
