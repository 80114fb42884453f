"""Figures that `cgcl plan` falls back on until the working folder has its own."""

from typing import NamedTuple


class Throughput(NamedTuple):
    """In parameters times tokens a second, on one device."""

    training: float
    evaluation: float
    source: str


class ModelShape(NamedTuple):
    family: str
    parameters: float
    """As `data.model_files.parameter_count` counts them."""
    attention_blocks: int
    width: int


class TaskSize(NamedTuple):
    rows: float
    tokens: float
    """In the average prompt."""


MODELS = {
    "google-t5/t5-small": ModelShape("t5", 60.5e6, 18, 512),
    "google-t5/t5-large": ModelShape("t5", 738e6, 72, 1024),
    "HuggingFaceTB/SmolLM2-135M": ModelShape("llama", 134e6, 30, 576),
    "meta-llama/Llama-2-7b-hf": ModelShape("llama", 6.61e9, 32, 4096),
}

THROUGHPUT = {
    ("cpu", "t5"): Throughput(1217 * 60.5e6, 4238 * 60.5e6, "t5-small on 2 CPU cores"),
    ("cpu", "llama"): Throughput(387 * 134e6, 975 * 134e6, "SmolLM2-135M on 2 CPU cores"),
    ("cuda", "t5"): Throughput(9861 * 738e6, 192_138 * 738e6, "T5-large's shape on an H100"),
    ("cuda", "llama"): Throughput(14_861 * 6.61e9, 34_083 * 6.61e9, "LLaMA-2-7B's shape on an H100"),
}
"""By the kind of device, `cpu` or `cuda`, and the model's family. From the runs in docs/performance.md."""

START_SECONDS = 6
"""For a job to import its libraries and load a small model."""
CHARACTERS_PER_TOKEN = 4

TEST_SETS = {
    "agnews": TaskSize(7600, 100),
    "amazon": TaskSize(7600, 151),
    "boolqa": TaskSize(3270, 208),
    "cb": TaskSize(56, 154),
    "copa": TaskSize(100, 54),
    "dbpedia": TaskSize(7600, 148),
    "imdb": TaskSize(7600, 323),
    "mnli": TaskSize(7469, 95),
    "multirc": TaskSize(4848, 418),
    "noun_kind": TaskSize(400, 57),
    "qqp": TaskSize(7600, 80),
    "rte": TaskSize(277, 126),
    "sst2": TaskSize(872, 63),
    "subject_field": TaskSize(300, 53),
    "verb_kind": TaskSize(300, 46),
    "wic": TaskSize(638, 72),
    "word_class": TaskSize(400, 56),
    "yahoo": TaskSize(7600, 200),
    "yelp": TaskSize(7600, 235),
}
"""Upstream's rows, and T5's tokens in about 300 prompts of at most 512."""
UNKNOWN_TASK = TaskSize(1000, 150)
