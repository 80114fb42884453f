"""The data files of an experiment. Each is one job, and its path says what determines it."""

from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal

from pipeline_lib.spec.identity import digest, slug
from pipeline_lib.spec.revisions import revised
from pipeline_lib.spec.schema import Schema
from pipeline_lib.spec.settings import SampleSize
from pipeline_lib.spec.sources import Source
from pipeline_lib.spec.store import WORKING_STORE, Store

Cue = Literal["absent", "agreeing", "reversed"]


class DataFile(Schema):
    folder: ClassVar[str]
    store: Store = WORKING_STORE
    stored_as: str | None = None
    """The name under which format 1 stored the same rows."""

    @cached_property
    def path(self) -> Path:
        return self.store.data / self.folder / (self.stored_as or self.own_name)

    @property
    def own_name(self) -> str:
        raise NotImplementedError

    @property
    def inputs(self) -> list[Path]:
        """The data files that it is made from."""
        raise NotImplementedError

    @property
    def compared(self) -> tuple[Path, ...]:
        """Those of `inputs` of which it needs only the texts' keys."""
        return ()


def erased_keys(path: Path) -> Path:
    """What `cgcl clean --rows` leaves in place of a data file."""
    return path.with_suffix(".keys")


def file_name(task: str, detail: str, *identity: object) -> str:
    return f"{slug(task)}-{detail}-{digest(task, detail, *identity)}.parquet"


class Separation(Schema):
    """The splits between which rows move, so that no task of an order trains on a row that one of them holds out."""

    train: Path
    test: Path | None
    """None where the user gave the test rows, which then stay as they are."""
    trained_before: tuple[Path, ...]
    held_out_before: tuple[Path, ...]

    @property
    def inputs(self) -> list[Path]:
        return [self.train, *filter(None, [self.test]), *self.trained_before, *self.held_out_before]


class Split(DataFile):
    """A task's whole training or test file."""

    folder: ClassVar = "splits"
    source: Source
    part: Literal["train", "test"]
    wordnet: str | None = None
    separation: Separation | None = None

    @property
    def own_name(self) -> str:
        if self.separation:
            return file_name(self.source.name, self.part, [path.name for path in self.inputs])
        fingerprint = self.source.train_fingerprint if self.part == "train" else self.source.test_fingerprint
        return file_name(self.source.name, self.part, fingerprint)

    @property
    def inputs(self) -> list[Path]:
        return self.separation.inputs if self.separation else []

    @property
    def compared(self) -> tuple[Path, ...]:
        return (*self.separation.trained_before, *self.separation.held_out_before) if self.separation else ()


class Sample(DataFile):
    """The training rows that one seed draws."""

    folder: ClassVar = "samples"
    split: Split
    size: SampleSize
    seed: int
    per_class: bool = False
    """Whether `size` counts the rows of each label."""
    cue_share: float | None = None
    spares_validation: bool = False
    earlier: tuple[Path, ...] = ()
    """With validation rows: the training files of the order's earlier tasks, whose texts keep their side."""

    @property
    def own_name(self) -> str:
        code = revised("sampling") if self.cue_share is None else revised("sampling", "cue")
        spared = ["validation", *(path.name for path in self.earlier)] if self.spares_validation else []
        detail = f"n{self.size}{'-a-class' if self.per_class else ''}-seed{self.seed}"
        return file_name(self.split.source.name, detail, self.split.path.name, self.cue_share, *spared, *code)

    @property
    def inputs(self) -> list[Path]:
        return [self.split.path, *self.earlier]


class Noise(Schema):
    rate: float
    copies: int


class NoisySample(DataFile):
    """A sample with noisy copies beside each clean text."""

    folder: ClassVar = "noisy"
    sample: Sample
    noise: Noise

    @property
    def own_name(self) -> str:
        sample = self.sample
        code = revised("noise") if sample.cue_share is None else revised("noise", "noise beside a cue")
        detail = f"n{sample.size}-seed{sample.seed}"
        return file_name(sample.split.source.name, detail, sample.path.name, self.noise.model_dump(), *code)

    @property
    def inputs(self) -> list[Path]:
        return [self.sample.path]


class ScoredRows(DataFile):
    """The rows on which a task is scored."""

    folder: ClassVar = "scored"
    split: Split
    seed: int
    size: int | None = None
    outside: Sample | None = None
    """Where `split` is the training file: the drawn rows, which are left out."""
    apart_from: tuple[Path, ...] = ()
    """The training rows of the order's tasks, whose texts are left out."""
    cue: Cue = "absent"

    @property
    def detail(self) -> str:
        kind = "test" if not self.outside else "validation" if self.outside.spares_validation else "heldout"
        uses_seed = self.size or self.outside or self.cue != "absent"
        return f"{kind}{self.size or ''}-seed{self.seed}" if uses_seed else kind

    @property
    def own_name(self) -> str:
        code = revised("scored rows") if self.cue == "absent" else revised("scored rows", "cue")
        identity = (self.split.path.name, self.outside and self.outside.path.name, self.cue)
        return file_name(
            self.split.source.name, self.detail, *identity, *sorted(path.name for path in self.apart_from), *code
        )

    @property
    def inputs(self) -> list[Path]:
        return list(
            dict.fromkeys(
                [
                    self.split.path,
                    *([self.outside.path, *self.outside.earlier] if self.outside else []),
                    *self.apart_from,
                ]
            )
        )

    @property
    def compared(self) -> tuple[Path, ...]:
        return tuple(path for path in self.apart_from if not (self.outside and path == self.outside.path))


DataJob = Split | Sample | NoisySample | ScoredRows


def source_of(job: DataJob) -> Source:
    return (job if isinstance(job, Split) else job.sample.split if isinstance(job, NoisySample) else job.split).source
