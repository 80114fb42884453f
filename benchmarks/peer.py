"""CTranslate2, the fastest engine that we know of for these models on a CPU, behind the same calls as `Stock`."""

from functools import cache
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np
import torch
from transformers import GenerationConfig

from benchmarks.workload import Workload
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.modeling.batching import common_start

_TURNS_FOR_A_WORKER = 4
_LABEL_STEPS = 5


class Peer:
    """It gets a model with the adapter merged, cgcl's own tokens, and as many threads as PyTorch.

    It sorts rows by length by itself. A decoder's common header is given as its static prompt, and so is read once.
    """

    def __init__(self, workload: Workload, converted: Path, compute_type: str, batch_size: int | None = None) -> None:
        self.is_t5, self.batch_size, self.tokenizer = workload.family == "t5", batch_size, workload.tokenizer()
        self.threads = torch.get_num_threads()
        ends = GenerationConfig.from_pretrained(converted.parent / "merged").eos_token_id
        self.ends = sorted({self.tokenizer.end_token, *(ends if isinstance(ends, list) else [ends])})
        kind = ctranslate2.Translator if self.is_t5 else ctranslate2.Generator

        @cache
        def engine(workers: int) -> Any:
            threads = {"inter_threads": workers, "intra_threads": self.threads // workers}
            return kind(str(converted), device=workload.device, compute_type=compute_type, **threads)

        self.engine, self.workers = engine, self.threads if workload.device == "cpu" else 1
        for workers in (1, self.workers):
            engine(workers)

    def answer(self, rows: ExampleSet, max_tokens: int) -> list[str]:
        sources = [row.source for row in self.tokenizer.rows(rows.task, [example.text for example in rows.examples])]
        prompts = [[self.tokenizer.backend.id_to_token(token) for token in source.tolist()] for source in sources]
        size = self.batch_size or best_batch_size(self.is_t5, rows)
        # A batch for each thread is faster than all threads on one batch, as long as there are enough batches.
        engine = self.engine(self.workers if len(prompts) >= _TURNS_FOR_A_WORKER * self.workers * size else 1)
        options = {"max_batch_size": size, "beam_size": 1, "end_token": self.ends}
        if self.is_t5:
            limits = {"max_input_length": 0, "min_decoding_length": 0, "max_decoding_length": max_tokens}
            results = engine.translate_batch(prompts, **options, **limits)
            written = [self._ids(result.hypotheses[0]) for result in results]
        else:
            shared = min(common_start(sources), min(map(len, prompts)) - 1)
            options |= {"static_prompt": prompts[0][:shared] or None, "include_prompt_in_result": False}
            pending = {}
            for run in _runs_of_like_length(sources, max_tokens // 2 if rows.task.is_written else _LABEL_STEPS):
                rests = [prompts[index][shared:] for index in run]
                results = engine.generate_batch(rests, max_length=max_tokens, asynchronous=True, **options)
                pending.update(zip(run, results, strict=True))
            written = [pending[index].result().sequences_ids[0] for index in range(len(prompts))]
        return self.tokenizer.decode(written)

    def _ids(self, tokens: list[str]) -> list[int]:
        return [found for token in tokens if (found := self.tokenizer.backend.token_to_id(token)) is not None]


def best_batch_size(is_t5: bool, rows: ExampleSet) -> int:
    """The fastest that we found on a CPU."""
    if rows.task.is_written:
        return 32 if is_t5 else 16
    return 16 if is_t5 else min(max(len(rows.examples) // 16, 4), 16)


def _runs_of_like_length(sources: list[np.ndarray], answer_tokens: int) -> list[np.ndarray]:
    """A decoder reads token by token all that a prompt has beyond its batch's shortest. So a batch ends at a gap in
    length that would take more steps than another batch's answers.
    """
    lengths = np.array([len(source) for source in sources])
    order = np.argsort(lengths)
    return np.split(order, 1 + np.flatnonzero(np.diff(lengths[order]) > answer_tokens))


def convert(merged: Path, converted: Path) -> None:
    ctranslate2.converters.TransformersConverter(str(merged)).convert(str(converted), force=True)
