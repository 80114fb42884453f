"""O-LoRA written the ordinary way: padded batches in file order, `generate`, and peft. It uses no chat template."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import peft
import torch
from transformers import AutoTokenizer
from transformers.pytorch_utils import Conv1D

from benchmarks.workload import PAPER_BATCHES, Workload
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.modeling.projections import choose_projections, find_projections

_GREEDY = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0}  # a model's own defaults may be otherwise


class Stock:
    """`tuned` adds what a careful user would: the adapter merged, and rows sorted by length."""

    def __init__(self, workload: Workload, adapter: Path | None = None, tuned: bool = False) -> None:
        torch.backends.cuda.enable_cudnn_sdp(False)  # as in cgcl: planning for each new shape would slow it
        self.workload, self.tuned, self.is_t5 = workload, tuned, workload.family == "t5"
        self.tokenizer = AutoTokenizer.from_pretrained(workload.folder)
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.model: Any = workload.load_model()
        self.prompts = workload.tokenizer()
        adapted = choose_projections(find_projections(self.model), None)
        self.targets = [path for projection in adapted.values() for path in projection.paths]
        self.fan_in_fan_out = isinstance(self.model.get_submodule(self.targets[0]), Conv1D)
        if adapter:
            self.model = peft.PeftModel.from_pretrained(self.model, adapter)
        if tuned:
            self.model = self.model.merge_and_unload()

    def begin_task(self) -> None:
        """A new block on the layers that cgcl adapts by default."""
        config = peft.LoraConfig(
            r=8, lora_alpha=32, lora_dropout=0.1, target_modules=self.targets, fan_in_fan_out=self.fan_in_fan_out
        )
        if isinstance(self.model, peft.PeftModel):
            self.model.add_adapter(f"task{len(self.model.peft_config)}", config)
        else:
            self.model = peft.get_peft_model(self.model, config, adapter_name="task0")
        names = list(self.model.peft_config)
        self.model.base_model.set_adapter(names)
        for name, weight in self.model.named_parameters():
            weight.requires_grad_(f".{names[-1]}." in name)
        self.weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.optimiser = torch.optim.AdamW(self.weights, lr=1e-3, weight_decay=0)

    def train(self, rows: ExampleSet) -> None:
        """One pass over the rows."""
        self.model.train()
        size, micro = self.workload.rows_per_update, PAPER_BATCHES[self.workload.family]["train"]
        for start in range(0, len(rows.examples), size):
            for first in range(start, start + size, micro):
                examples = rows.examples[first : first + micro]
                batch = self._labelled([rows.task.prompt(e.text) for e in examples], [e.label for e in examples])
                (self.model(**batch, use_cache=False).loss * micro / size).backward()
            if len(self.model.peft_config) > 1:
                (0.5 * self._orthogonality()).backward()
            torch.nn.utils.clip_grad_norm_(self.weights, 1.0)
            self.optimiser.step()
            self.optimiser.zero_grad()

    @torch.no_grad()
    def answer(self, rows: ExampleSet, max_tokens: int) -> list[str]:
        self.model.eval()
        texts = [example.text for example in rows.examples]
        if rows.task.is_written:  # these benchmarks have their own rules for cutting, and many long prompts
            sources = [row.source.tolist() for row in self.prompts.rows(rows.task, texts)]
        else:
            sources = self._sources([rows.task.prompt(text) for text in texts])
        order = list(range(len(sources)))
        if self.tuned:
            order.sort(key=lambda index: -len(sources[index]))
        size, answers = PAPER_BATCHES[self.workload.family]["evaluate"], {}
        for start in range(0, len(order), size):
            members = order[start : start + size]
            batch = self._padded([sources[index] for index in members], "right" if self.is_t5 else "left")
            output = self.model.generate(
                **batch, **_GREEDY, max_new_tokens=max_tokens, pad_token_id=self.tokenizer.pad_token_id
            )
            written = output if self.is_t5 else output[:, batch["input_ids"].shape[1] :]
            answers.update(zip(members, self.tokenizer.batch_decode(written, skip_special_tokens=True), strict=True))
        return [answers[index].strip() for index in range(len(sources))]

    def export(self, folder: Path) -> None:
        """Write the merged model, and CTranslate2's conversion of it."""
        from benchmarks.peer import convert

        for part in (self.model, self.tokenizer):
            part.save_pretrained(folder / "merged")
        convert(folder / "merged", folder / "converted")

    def tokenise(self, rows: ExampleSet) -> None:
        self._sources([rows.task.prompt(example.text) for example in rows.examples])

    def _orthogonality(self) -> torch.Tensor:
        *old, new = self.model.peft_config
        layers = [module.lora_A for module in self.model.modules() if isinstance(module, peft.tuners.lora.Linear)]
        return torch.stack([(A[name].weight @ A[new].weight.T).abs().sum() for A in layers for name in old]).sum()

    def _sources(self, prompts: Sequence[str]) -> list[list[int]]:
        """A long prompt loses the end of its text and keeps its cue; cut from the right, a decoder would ramble."""
        limit = self.workload.max_source_tokens
        return [
            ids if len(ids) <= limit else ids[: limit - 4] + ids[-4:]
            for ids in self.tokenizer(list(prompts), verbose=False).input_ids
        ]

    def _padded(self, sequences: list[list[int]], side: str = "right") -> dict[str, torch.Tensor]:
        batch = self.tokenizer.pad({"input_ids": sequences}, padding_side=side, return_tensors="pt")
        return dict(batch.to(self.workload.device))

    def _labelled(self, prompts: list[str], labels: list[str]) -> dict[str, torch.Tensor]:
        sources = self._sources(prompts)
        answers = self.tokenizer([label if self.is_t5 else f" {label}" for label in labels], add_special_tokens=False)
        targets = [[*ids, self.tokenizer.eos_token_id] for ids in answers.input_ids]
        if not self.is_t5:
            pairs = list(zip(sources, targets, strict=True))
            sources, targets = [s + t for s, t in pairs], [[-100] * len(s) + t for s, t in pairs]
        padded = self._padded(targets)
        return self._padded(sources) | {"labels": padded["input_ids"].masked_fill(padded["attention_mask"] == 0, -100)}
