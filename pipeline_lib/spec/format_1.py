"""Finds the work that a store holds in format 1, whose names were made in another way.

Nothing is moved or rewritten. The store's `format-1.json` says which old name each new identity stands for. Work that a
fix has changed since is superseded: it is made again, and until then it can still be read.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

from pipeline_lib.errors import UserError
from pipeline_lib.files import write_text
from pipeline_lib.spec.columns import column_key
from pipeline_lib.spec.data_jobs import DataJob, NoisySample, Sample, ScoredRows, Split, file_name, source_of
from pipeline_lib.spec.declaration import Declaration
from pipeline_lib.spec.identity import digest, slug
from pipeline_lib.spec.models import LARGE_FILE_BYTES, MODEL_FILES, ModelRef
from pipeline_lib.spec.own_task import OwnTask
from pipeline_lib.spec.records import RECORD_FILE, EvaluationRecord, StageRecord
from pipeline_lib.spec.revisions import revised
from pipeline_lib.spec.settings import USUAL_STEPS, Experiment
from pipeline_lib.spec.sightings import Sightings
from pipeline_lib.spec.sources import Source, fingerprints
from pipeline_lib.spec.stage_identity import method_identity, stage_identity
from pipeline_lib.spec.stages import Stage
from pipeline_lib.spec.store import Store

_OWN_SETTINGS = {"subset", "text", "label", "label_names", "instruction", "list_labels", "held_out"}
_PROBES, _PROBE_BYTES = 256, 4096
_Job = TypeVar("_Job", bound=DataJob)


class Format1:
    def __init__(self, store: Store, experiment: Experiment, sightings: Sightings, *, superseded: bool) -> None:
        self.store, self.superseded, self.file = store, superseded, store.root / "format-1.json"
        self.sightings = sightings
        try:
            self.saved = self.file.read_text()
            self.names: dict[str, dict[str, str]] = json.loads(self.saved)
        except (OSError, ValueError):
            self.saved, self.names = "", _scan(store)
        self.has_stages = bool(self.names["stages"] or self.names["superseded"])
        if self.has_stages:
            self._recall_deleted_files(experiment)

    def save(self, *, even_if_empty: bool = False) -> None:
        """An empty file spares later plans the search through every record."""
        if (self.has_stages or even_if_empty) and (text := json.dumps(self.names, indent=1)) != self.saved:
            with suppress(PermissionError):  # someone else's results can still be read
                self.sightings.keep()  # the files of a task that is now marked as looked for
                write_text(self.file, text)

    def stage_key(self, identity: str) -> str | None:
        return self.names["stages"].get(identity) or (
            self.names["superseded"].get(identity) if self.superseded else None
        )

    def model_key(self, model: ModelRef) -> str:
        """An old key is given out once, since it would also fit the folder after a small change of its weights."""
        models, folder = self.names["models"], Path(model.name).expanduser()
        if self.has_stages and model.key not in models:
            old = [path.name for path in self.store.stages.glob(f"*-{sampled_hash(folder)}")]
            free = sorted(set(old) - set(models.values()), key=lambda key: not key.startswith(slug(folder.name)))
            models[model.key] = next(iter(free), model.key)
        return models.get(model.key, model.key)

    def renamed(self, job: _Job, planned: Mapping[Path, DataJob]) -> _Job:
        """The job under its old name, if the store holds the same rows there."""
        if not self.has_stages:
            return job
        data, old = self.names["data"], job.path.with_name(_old_name(job))
        if job.own_name not in data and old != job.path and old.exists():
            data[job.own_name] = old.name if _holds_the_rows(old, job, planned) else job.own_name
        name = old.name if self.superseded else data.get(job.own_name, job.own_name)
        fields = {key: getattr(job, key) for key in type(job).model_fields}
        return job if name == job.own_name else cast(_Job, job.model_validate(fields | {"stored_as": name}))

    def _recall_deleted_files(self, experiment: Experiment) -> None:
        """Format 1 kept a file's id only in its split. It is looked for once, as later a wrong path is a mistake."""
        for name, task in experiment.tasks.items():
            files = {} if task.dataset or name in self.names["tasks"] else {"train": task.train, "test": task.test}
            self.names["tasks"][name] = ""
            for part, path in {part: Path(file).expanduser() for part, file in files.items() if file}.items():
                splits = list((self.store.data / "splits").glob(f"{slug(name)}-{part}-*.parquet"))
                if splits and not path.exists():
                    from pipeline_lib.data.examples import ExampleSet

                    origin = ExampleSet.read(max(splits, key=lambda split: split.stat().st_mtime)).origin
                    self.sightings.remember(path, {"locations": [str(path)], "blob_id": origin.content_id})


def is_key_of(key: str, folder: Path) -> bool:
    """Whether it is the key that format 1 gave this model's folder."""
    return not key.startswith("folder-") and key.endswith(sampled_hash(folder))


def sampled_hash(folder: Path) -> str:
    """Format 1 read large files only at even intervals."""

    def probe(file: Path) -> str:
        size = file.stat().st_size
        if size < LARGE_FILE_BYTES:
            return hashlib.sha256(file.read_bytes()).hexdigest()
        probes = hashlib.sha256(str(size).encode())
        with file.open("rb") as stream:
            for offset in range(0, size, size // _PROBES):
                stream.seek(offset)
                probes.update(stream.read(_PROBE_BYTES))
        return probes.hexdigest()

    files = sorted({file for pattern in MODEL_FILES for file in folder.glob(pattern) if file.suffix != ".jinja"})
    return digest([(file.name, probe(file)) for file in files])


def answer_tokens(evaluation: EvaluationRecord, method: Declaration) -> int | None:
    """Format 1 kept `max_answer_tokens` only as a hash in the names of the predictions."""
    at_prediction = {key: getattr(method.settings, key) for key in method.prediction_settings}
    name = evaluation.scores[-1].predictions.stem
    return next((tokens for tokens in range(1, 513) if name.endswith(digest(tokens, at_prediction))), None)


def _scan(store: Store) -> dict[str, dict[str, str]]:
    """The new identities of the old stages. Where two claim one, the later was trained by later code."""
    names: dict[str, dict[str, str]] = {kind: {} for kind in ("stages", "superseded", "models", "tasks", "data")}
    for file in sorted(store.stages.glob(f"*/*/*/*/checkpoint/{RECORD_FILE}"), key=lambda file: file.stat().st_mtime):
        with suppress(UserError):  # a damaged record, or a plug-in that is no longer installed
            record = StageRecord.read(file)
            if record.format == 1 and isinstance(stage := record.stage, Stage):
                for identity, holds in _identities(stage, record):
                    names["stages" if holds else "superseded"][identity] = stage.key
    return names


def _identities(stage: Stage, record: StageRecord) -> Iterator[tuple[str, bool]]:
    """One for each config that led to this stage, and whether that config still would."""
    method, train = stage.method.build(), stage.train
    met, texts = train.batch_size * (train.steps or 0), 1 + method.noise.copies if method.noise else 1
    reads_noise_alike = texts == 1 or met >= texts * record.rows
    budgets = [(train, True)]
    if train.steps == USUAL_STEPS:  # it may have been the default, which now covers every row
        budgets.append((train.model_copy(update={"steps": None}), met >= record.rows))
    for budget, covers_rows in budgets:
        for chat_template in (False, True):
            own = method_identity(method, budget, stage.samples, chat_template=chat_template, with_revisions=False)
            holds = reads_noise_alike and covers_rows and not (chat_template and _has_chat_template(stage.model))
            yield stage_identity(stage.model.key, stage.seed, own, stage.previous, stage.data), holds


def _has_chat_template(model: ModelRef) -> bool:
    from pipeline_lib.data.chat_template import has_chat_template
    from pipeline_lib.data.model_files import model_folder

    with suppress(UserError):
        return has_chat_template(model_folder(model))
    return False


def _old_name(job: DataJob) -> str:
    source = source_of(job)
    match job:
        case Split() if isinstance(source.definition, OwnTask):
            return file_name(source.name, job.part, _old_fingerprints(source, source.definition)[job.part == "test"])
        case NoisySample():
            detail = f"n{job.sample.size}-seed{job.sample.seed}"
            return file_name(source.name, detail, job.sample.path.name, job.noise.model_dump())
        case ScoredRows():
            outside = job.outside and job.outside.path.name
            return file_name(source.name, job.detail, job.split.path.name, outside, job.cue)
    return job.own_name


def _old_fingerprints(source: Source, task: OwnTask) -> tuple[str, str]:
    settings = task.model_copy(update={"label": column_key(task.label)}).model_dump_json(include=_OWN_SETTINGS)
    newer = sorted(task.departures().keys() - _OWN_SETTINGS - {"train", "test", "dataset", "drop_overlap"})
    newer += ["grows"] if source.grows else []
    on_hub = None if source.files else task.dataset
    for_train = (settings, on_hub, task.dataset and task.train, task.test is None)
    contents = {role: file.blob_id for role, file in source.files.items()}
    return fingerprints(for_train, (task.dataset and task.test, task.drop_overlap), contents, *newer)


def _holds_the_rows(old: Path, job: DataJob, planned: Mapping[Path, DataJob]) -> bool:
    from pipeline_lib.data.examples import ExampleSet
    from pipeline_lib.data.fetch import fetch_split, read_split
    from pipeline_lib.data.sampling import draw_sample, scored_rows

    if not isinstance(job, Split | ScoredRows):
        return False  # a noisy copy's name differs only where the noise does
    if isinstance(job, Split) and not job.inputs and (job.source.missing_file(job.part) or not job.source.files):
        return not revised("own")  # there is nothing on this machine to read again
    try:
        for needed in (planned[path] for path in job.inputs if not path.exists()):
            if isinstance(needed, Sample):
                draw_sample(needed)
            elif isinstance(needed, Split):
                fetch_split(needed)
        stored, made = ExampleSet.read(old), read_split(job) if isinstance(job, Split) else scored_rows(job)
    except UserError:
        return False
    return (stored.task, stored.examples) == (made.task, made.examples)
