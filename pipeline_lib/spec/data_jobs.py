"""The data files of an experiment. Each is one job, and its path says what determines it."""

from functools import cached_property
from pathlib import Path
from typing import Literal

from pipeline_lib.spec.identity import STORE, digest, slug
from pipeline_lib.spec.schema import Schema
from pipeline_lib.spec.settings import SampleSize
from pipeline_lib.spec.sources import Source

Cue = Literal["absent", "agreeing", "reversed"]


def _path(folder: str, task: str, detail: str, *identity: object) -> Path:
    return STORE / "data" / folder / f"{slug(task)}-{detail}-{digest(task, detail, *identity)}.parquet"


class Split(Schema):
    """A task's whole training or test file."""

    source: Source
    part: Literal["train", "test"]
    wordnet: str | None = None

    @cached_property
    def path(self) -> Path:
        fingerprint = self.source.train_fingerprint if self.part == "train" else self.source.test_fingerprint
        return _path("splits", self.source.name, self.part, fingerprint)


class Sample(Schema):
    """The training rows that one seed draws."""

    split: Split
    size: SampleSize
    seed: int
    cue_share: float | None = None

    @cached_property
    def path(self) -> Path:
        detail = f"n{self.size}-seed{self.seed}"
        return _path("samples", self.split.source.name, detail, self.split.path.name, self.cue_share)


class Noise(Schema):
    rate: float
    copies: int


class NoisySample(Schema):
    """A sample with noisy copies beside each clean text."""

    sample: Sample
    noise: Noise

    @cached_property
    def path(self) -> Path:
        sample = self.sample
        detail = f"n{sample.size}-seed{sample.seed}"
        return _path("noisy", sample.split.source.name, detail, sample.path.name, self.noise.model_dump())


class ScoredRows(Schema):
    """The rows on which a task is scored."""

    split: Split
    seed: int
    size: int | None = None
    outside: Sample | None = None
    """For held-out scoring: `split` is the training file, and these rows are left out."""
    cue: Cue = "absent"

    @cached_property
    def path(self) -> Path:
        kind = "heldout" if self.outside else "test"
        uses_seed = self.size or self.outside or self.cue != "absent"
        detail = f"{kind}{self.size or ''}-seed{self.seed}" if uses_seed else kind
        outside = self.outside and self.outside.path.name
        return _path("scored", self.split.source.name, detail, self.split.path.name, outside, self.cue)
