"""cgcl's `Learner`, behind the same calls as `Stock`."""

from collections import Counter
from copy import copy
from math import ceil
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import torch

from benchmarks.profiles import seconds_by_kind
from benchmarks.workload import Workload
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.engine.checkpoints import read_record
from pipeline_lib.engine.devices import open_devices
from pipeline_lib.engine.learner import Learner
from pipeline_lib.engine.peft_format import load_adapted, write_adapter
from pipeline_lib.methods.lora import CURRENT, PAST, blocks
from pipeline_lib.modeling.loading import as_backbone
from pipeline_lib.modeling.products import linear
from pipeline_lib.modeling.projections import linear_layers
from pipeline_lib.spec.registry import method_class
from pipeline_lib.spec.setups import make_setup

SQUARE_SIZES = {"cpu": 2048, "cuda": 8192}


class Ours:
    """Learners that share one frozen model, each under a key."""

    def __init__(self, workload: Workload, precision: str = "auto", with_onednn: bool = True) -> None:
        self.workload, self.with_onednn = workload, with_onednn
        devices = open_devices(cast(Any, workload.device), cast(Any, precision))
        self.backbone = as_backbone(workload.load_model(), general=workload.general)
        self.devices = devices.fitted_to(self.backbone)
        self.learners: dict[str, Learner] = {}
        self.tokenizer = self._learner("zeroshot").tokenizer

    def backbone_kind(self) -> str:
        return "packed" if self.backbone.is_packed else "general"

    def precision(self) -> str:
        return self.devices.precision

    def can_run(self, name: str) -> bool:
        return self.backbone.is_packed or not getattr(method_class(name), "needs_prefix", False)

    def begin(self, name: str, steps: int | None = None, key: str | None = None) -> None:
        """Keep a new learner of this method, by default under the method's name."""
        self.learners[key or name] = self._learner(name, steps)

    def learn(self, samples: list[ExampleSet], key: str) -> None:
        """One stage for each sample. Even a joint method gets only that sample, so all make as many updates."""
        for sample in samples:
            self.learners[key].learn_examples([sample])

    def train(self, rows: ExampleSet, key: str = "olora") -> None:
        """One pass over the rows. A copy learns them, so that every call is the same task of the order."""
        copy(self.learners[key]).learn_examples([rows])

    def learn_to_answer(self, samples: list[ExampleSet], steps: int, adapter: Path, checkpoint: Path) -> None:
        """Train one block on all tasks, so that answers are as long as real ones, and save it for both sides."""
        learner = self._learner("multitask", ceil(steps / len(samples)))
        learner.learn_examples(samples)
        learner.save(checkpoint)
        method = learner.method
        write_adapter(adapter, self.backbone, method.adapt(method.state, [], 0), str(self.workload.folder), None)

    def load(self, checkpoint: Path) -> None:
        self.begin("olora")
        self.learners["olora"].restore(checkpoint, read_record(checkpoint))

    def load_peft(self, adapter: Path) -> None:
        merged = load_adapted(self.workload.folder, adapter, self.devices.device)
        self.backbone = as_backbone(merged.model, general=self.workload.general)
        self.begin("zeroshot", key="olora")

    def copy_block(self, key: str, count: int) -> None:
        """The trained block behind idle ones, `count` in all: the work of a later task, with the same answers."""
        self.learners[key] = learner = copy(self.learners["olora"])
        learner.method = method = copy(learner.method)
        method.state = dict(method.state)
        for name, block in blocks(method.state, CURRENT).items():
            method.state[f"{PAST}.{name}.A"] = block.A.repeat(1, count - 1, 1)
            method.state[f"{PAST}.{name}.B"] = torch.zeros_like(block.B).repeat(1, 1, count - 1)

    def answer(self, rows: ExampleSet, max_tokens: int, key: str = "olora") -> list[str]:
        learner = self.learners[key]
        learner.setup = learner.setup.model_copy(update={"max_answer_tokens": max_tokens})
        with torch.backends.mkldnn.flags(enabled=self.with_onednn, allow_tf32=None, fp32_precision=None):
            answers = learner.answer(rows.task, [example.text for example in rows.examples], answers="generate")
        return [answer.text for answer in answers]

    def tokenise(self, rows: ExampleSet) -> None:
        self.tokenizer.rows(rows.task, [example.text for example in rows.examples])

    def mean_tokens(self, answers: list[str]) -> float:
        return fmean(len(self.tokenizer.tokens(answer)) for answer in answers)

    def profile(self, name: str, *arguments: object) -> Counter[str]:
        return seconds_by_kind(lambda: getattr(self, name)(*arguments), self.workload.device)

    def describe(self, rows: ExampleSet) -> dict[str, Any]:
        """The longest label, which rows are shortened, and the operations that the weight matrices need at least."""
        encoded = self.tokenizer.rows(rows.task, [e.text for e in rows.examples], [e.label for e in rows.examples])
        model = self.backbone.model
        sources, targets = (sum(len(getattr(row, part)) for row in encoded) for part in ("source", "target"))
        layers = set(linear_layers(model).values())

        def weights(stack: torch.nn.Module) -> int:
            return sum(layer.weight.numel() for layer in layers.intersection(stack.modules()))

        if model.config.is_encoder_decoder:
            products = weights(model.get_encoder()) * sources + weights(model.get_decoder()) * targets
        else:
            unshared = sources - sum(row.text_start for row in encoded[1:]) + targets - len(encoded)
            products = weights(model) * unshared
        return {
            "label_tokens": max((len(self.tokenizer.target(label)) for label in rows.task.labels), default=0),
            "shortened": [row.shortened for row in encoded],
            "tokens": sources + targets,
            "operations": 2 * (products + model.get_output_embeddings().weight.numel() * targets),
        }

    def multiply(self, times: int) -> float:
        """Large square products by the fastest route; returns their number of operations."""
        size = SQUARE_SIZES[self.workload.device]
        dtype = torch.float32 if self.devices.precision == "fp32" else torch.bfloat16
        x = torch.randn(size, size, device=self.devices.device, dtype=dtype)
        with torch.no_grad():
            for _ in range(times):
                linear(x, x)
        return 2.0 * times * size**3

    def _learner(self, name: str, steps: int | None = None) -> Learner:
        """A task gets `steps` updates, or else one pass. Prompts are plain, as stock's are."""
        train = {"batch_size": self.workload.rows_per_update} | ({"steps": steps} if steps else {"epochs": 1})
        train["max_source_tokens"] = self.workload.max_source_tokens
        setup = make_setup(self.workload.folder, name, {"train": train, "chat_template": False})
        return Learner.of(setup, self.workload.folder, self.devices, self.backbone)
