"""Finds the very model that a stage was trained on, from any working folder."""

from pathlib import Path

from pipeline_lib.commands.selection import SavedStage
from pipeline_lib.data.model_files import obtain_model
from pipeline_lib.errors import UserError
from pipeline_lib.spec.models import ModelRef, resolve_model


def base_model_folder(saved: SavedStage) -> Path:
    trained_on = saved.record.stage.model
    given = resolve_model(saved.model) if saved.model else None
    folder = _local_model(saved, given) if trained_on.is_folder else _hub_model(saved, given or trained_on)
    if folder is None:
        other = f"{saved.model} is another model" if given else "that folder has changed since"
        raise UserError(
            f"{saved.checkpoint} was trained on {trained_on.name} ({saved.record.model_revision}), and {other}"
        )
    return folder


def repository(model: ModelRef) -> str:
    return model.name.partition("@")[0]


def _hub_model(saved: SavedStage, given: ModelRef) -> Path | None:
    trained_on, revision = saved.record.stage.model, saved.record.model_revision
    named = given.name.partition("@")[2]
    if given.is_folder:
        folder = obtain_model(given).resolve()
    elif repository(given) == repository(trained_on):
        folder = obtain_model(given, named if named and given != trained_on else revision)
    else:
        return None
    return folder if folder.name == revision else None  # the cache names each snapshot by its commit


def _local_model(saved: SavedStage, given: ModelRef | None) -> Path | None:
    trained_on = saved.record.stage.model
    if given is None:
        folder = _working_folder(saved) / Path(trained_on.name).expanduser()
        if not (folder / "config.json").is_file():
            raise UserError(
                f"{saved.checkpoint} was trained on the model in {trained_on.name}, which is not there now. "
                "Say where it is with --model"
            )
        given = resolve_model(str(folder))
    # A key ends in a hash of the folder's files, so a model may move or be renamed.
    is_same = given.is_folder and given.key.rpartition("-")[2] == trained_on.key.rpartition("-")[2]
    return obtain_model(given) if is_same else None


def _working_folder(saved: SavedStage) -> Path:
    """Where the stage's relative paths start, unless it has been copied out of its store."""
    parts, own = saved.checkpoint.absolute().parts, saved.record.stage.checkpoint.parts
    return Path(*parts[: -len(own)]) if parts[-len(own) :] == own else Path.cwd()
