"""The model, the rows and the sizes that every side of a comparison is given."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pipeline_lib.data.examples import Example, ExampleSet
from pipeline_lib.data.fetch import read_split
from pipeline_lib.data.model_config import model_family
from pipeline_lib.data.tokenization import PromptTokenizer
from pipeline_lib.modeling.loading import load_pretrained
from pipeline_lib.spec.data_jobs import Split
from pipeline_lib.spec.settings import PAPER_ORDERS, SHIPPED_ORDERS
from pipeline_lib.spec.sources import resolve_source

TASKS = PAPER_ORDERS["4"]
WRITTEN_TASKS = {"t5": SHIPPED_ORDERS["superni-1"], "llama": SHIPPED_ORDERS["trace-1"]}
PAPER_BATCHES = {"t5": {"train": 8, "evaluate": 64}, "llama": {"train": 4, "evaluate": 10}}
SHAPES = {
    "t5-large": {"d_model": 1024, "d_ff": 4096, "num_heads": 16, "num_layers": 24, "num_decoder_layers": 24},
    "llama-2-7b": {
        "hidden_size": 4096,
        "intermediate_size": 11008,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 32,
        "head_dim": 128,
        "initializer_range": 0.02,
        "tie_word_embeddings": False,
    },
}


@dataclass(frozen=True)
class Workload:
    folder: Path
    device: str
    shape: str | None = None
    """Give the model these sizes and random weights."""
    general: bool = False
    """Give cgcl the general backbone, even where the packed path serves the model."""
    max_source_tokens: int = 512

    @property
    def family(self) -> str:
        return model_family(self.folder)

    @property
    def rows_per_update(self) -> int:
        """A GPU takes the paper's four accumulated batches; a CPU takes the default batch."""
        return 4 * PAPER_BATCHES[self.family]["train"] if self.device == "cuda" else 8

    def tokenizer(self) -> PromptTokenizer:
        return PromptTokenizer(self.folder, self.max_source_tokens, chat_template=False)

    def load_model(self) -> Any:
        dtype = torch.bfloat16 if self.device == "cuda" else torch.float32
        if not self.shape:
            return load_pretrained(self.folder, torch.device(self.device), dtype)
        from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

        torch.manual_seed(0)
        with torch.device(self.device):
            kind = AutoModelForSeq2SeqLM if self.family == "t5" else AutoModelForCausalLM
            return kind.from_config(AutoConfig.from_pretrained(self.folder, **SHAPES[self.shape]), dtype=dtype)


def read_rows(task: str, part: str, data_source: str | None) -> ExampleSet:
    return read_split(Split.model_validate({"source": resolve_source(task, {}, data_source), "part": part}))


def shortest(rows: ExampleSet, count: int) -> ExampleSet:
    return ExampleSet(rows.task, rows.origin, sorted(rows.examples, key=lambda example: len(example.text))[:count])


def some(rows: ExampleSet, count: int, seed: int) -> ExampleSet:
    """Random rows, in file order."""
    chosen: list[Example] = random.Random(seed).sample(rows.examples, min(count, len(rows.examples)))
    return ExampleSet(rows.task, rows.origin, sorted(chosen, key=lambda example: example.row))
