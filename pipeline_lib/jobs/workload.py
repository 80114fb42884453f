"""A job's work in tokens, parameters and bytes. The scheduler's requests and `cgcl plan` both rest on it."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from pipeline_lib.spec.models import ModelRef
from pipeline_lib.spec.stages import Stage
from pipeline_lib.spec.task import Task

TRAINING_OPERATIONS, SCORING_OPERATIONS = 6, 2
"""For each parameter and token."""
WRITING_COST = 4
"""Assumed of each token of a written answer, which takes a pass of its own, against one of the prompt."""
CAUTIOUS_FLOPS = {"cpu": 25e9, "fp32": 5e12, "bf16": 25e12}
"""Assumed of a CPU, and of one GPU in each precision."""
MET_OLD_CARD = "gpu-without-bf16"
"""Exists once a job of this working folder has started on such a card."""
BYTES_PER_TOKEN = 4
ROWS_MEASURED = 1000
_SHIPPED_MODELS = {
    "google-t5/t5-small": ("t5", 60_500_000),
    "google-t5/t5-base": ("t5", 223_000_000),
    "google-t5/t5-large": ("t5", 738_000_000),
    "HuggingFaceTB/SmolLM2-135M": ("llama", 134_000_000),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ("llama", 134_000_000),
    "meta-llama/Llama-2-7b-hf": ("llama", 6_610_000_000),
    "meta-llama/Llama-2-7b-chat-hf": ("llama", 6_610_000_000),
    "sentence-transformers/all-MiniLM-L6-v2": ("encoder", 22_700_000),
}


class Size(NamedTuple):
    rows: float
    tokens: float
    """In the average prompt."""
    answer_tokens: float = 0
    """In the average written answer. A label counts as none."""
    classes: int = 1


SizeOf = Callable[[Path, int], Size]
"""Takes a data file, which need not exist yet, and the most tokens in a prompt."""


def size_file(model: ModelRef) -> Path:
    """Holds the model's `parameter_count` once it is fetched."""
    return model.pin.with_suffix(".parameters")


def known_model(model: ModelRef) -> tuple[str, int] | None:
    """The family and parameters of a model that the shipped experiments use."""
    return _SHIPPED_MODELS.get(model.repository)


def gpu_precision(stage: Stage) -> str:
    wanted = stage.train.precision
    return wanted if wanted != "auto" else "fp32" if (stage.store.root / MET_OLD_CARD).exists() else "bf16"


def random_features(stage: Stage) -> int:
    """Those of a method that trains no weight but keeps statistics of its rows, as `prototypes` does. Else 0."""
    return stage.method.settings.get("random_features", 0)


def training_tokens(stage: Stage, size_of: SizeOf) -> float:
    """A row that is only read counts for the share of the work that reading is."""
    method, train = stage.method.build(), stage.train
    if not (method.learning_rates or random_features(stage)):
        return 0
    sizes = [size_of(path, train.max_source_tokens) for path in stage.data]
    if not method.learning_rates:
        return sum(size.rows * size.tokens for size in sizes) * SCORING_OPERATIONS / TRAINING_OPERATIONS
    return sum(
        method.updates(train.steps_for(round(size.rows))) * train.batch_size * (size.tokens + size.answer_tokens)
        for size in sizes
    )


def scoring_tokens(stage: Stage, sizes: Sequence[Size]) -> float:
    method = stage.method.build()
    return sum(size.rows * method.tokens_to_answer(size.tokens + WRITING_COST * size.answer_tokens) for size in sizes)


def checkpoint_bytes(stage: Stage, parameters: float, rows: float = 0) -> float:
    """A stage adds its own LoRA block and the one that it froze, in fp32. A prompt counts as a block of rank 8.

    For T5 and LLaMA, from 60 million to 7 billion parameters, attention blocks × width is 0.04 to 0.09 P^(2/3).
    Statistics of features take a number for each feature and row, as if each task so far had this stage's `rows`.
    """
    if features := random_features(stage):
        return 4 * features * min(rows * len(stage.tasks), features)
    usual = "all-linear" if "scale" in stage.method.name.split("+") else ("q", "v")
    targets = stage.method.settings.get("target_modules") or usual
    modules = 9 if targets == "all-linear" else len(targets)  # seven, of which three are wider
    block = modules * 2 * stage.method.settings.get("rank", 8) * 0.06 * parameters ** (2 / 3)
    return 4 * block * min(len(stage.tasks), 2)


def measured_size(task: Task, rows: int, examples: Sequence[tuple[str, str]], max_tokens: int) -> Size:
    """From some of the texts, each with its answer."""

    def mean_tokens(texts: Iterable[str], most: int) -> float:
        return fmean([min(len(text.encode()) / BYTES_PER_TOKEN, most) for text in texts] or [0])

    prompt = mean_tokens((task.prompt(text) for text, _ in examples), max_tokens)
    if task.labels:
        return Size(rows, prompt, classes=len(task.labels))
    return Size(rows, prompt, mean_tokens((answer for _, answer in examples), task.answer_limit(None)))


@cache  # a file's path names its content, and the paper's grid asks about each one thousands of times
def stored_task(path: Path) -> Task:
    from pyarrow.parquet import read_schema

    return Task.model_validate_json(read_schema(path).metadata[b"task"])


@cache
def stored_size(path: Path, max_tokens: int) -> Size:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        first = next(file.iter_batches(ROWS_MEASURED, columns=["text", "label"], use_threads=False))
        examples = list(zip(first["text"].to_pylist(), first["label"].to_pylist(), strict=True))
        return measured_size(stored_task(path), file.metadata.num_rows, examples, max_tokens)
