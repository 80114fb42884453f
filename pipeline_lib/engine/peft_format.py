"""LoRA adapters in PEFT's format: reading anyone's, and writing ours."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
import peft
import torch
from safetensors import SafetensorError
from safetensors.torch import save
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from pipeline_lib.data.tokenization import TokenRow
from pipeline_lib.errors import UserError
from pipeline_lib.modeling.adaptation import Adaptation
from pipeline_lib.modeling.backbone import Backbone
from pipeline_lib.modeling.general import stock_logits
from pipeline_lib.modeling.loading import as_backbone, load_pretrained
from pipeline_lib.modeling.projections import named_by
from pipeline_lib.modeling.quantization import dequantize

CONFIG_FILE = "adapter_config.json"
WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_PROBE = TokenRow(source=np.arange(5, 21), target=np.array([5]))
_PROBE_TOLERANCE = 1e-3


def read_config(folder: Path) -> peft.LoraConfig:
    file = folder / CONFIG_FILE
    try:
        config = peft.PeftConfig.from_pretrained(str(folder))
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise UserError(f"cannot read {file}: {error}") from None
    if config.peft_type != peft.PeftType.LORA or not isinstance(config, peft.LoraConfig):
        raise UserError(f"{file} describes an adapter of type {config.peft_type}, and only LORA can be read")
    return config


def load_adapted(model_folder: Path, folder: Path, device: torch.device) -> Backbone:
    """The model with the adapter merged in. It stays in fp32, since 16 bits would round a small update away."""
    config = read_config(folder)
    file, tensors = _read_tensors(folder)
    model = load_pretrained(model_folder, torch.device("cpu"), torch.float32)
    if not config.ensure_weight_tying:  # or an update to the output layer would be merged into the embeddings too
        head = model.get_output_embeddings()
        head.weight = torch.nn.Parameter(head.weight.detach().clone())
        model.config.tie_word_embeddings = False
    try:
        adapted = peft.PeftModel(model, config).eval()
        _check_fit(file, tensors, adapted)
        peft.set_peft_model_state_dict(adapted, tensors)
        expected = stock_logits(adapted, _PROBE)[0]
        backbone = as_backbone(adapted.merge_and_unload().to(device))
    except (ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"{folder / CONFIG_FILE} cannot be merged into the model in {model_folder}: {error}") from None
    with torch.no_grad():
        found = backbone.forward([_PROBE], Adaptation()).logits[0].cpu()
    if (found - expected).abs().max() > _PROBE_TOLERANCE * expected.abs().max():
        raise UserError(
            f"{file} cannot be scored, because merging it into the model changes its outputs. This happens when an "
            "adapter changes weights that several layers share"
        )
    return backbone


def write_adapter(folder: Path, backbone: Backbone, adaptation: Adaptation, model: str, revision: str | None) -> None:
    rank = next(iter(adaptation.lora.values())).A.shape[1]
    tensors, paths = {}, set()
    for path, down, up in _matrices(backbone, adaptation):
        paths.add(path)
        tensors[f"base_model.model.{path}.lora_A.weight"] = down.contiguous().clone()
        tensors[f"base_model.model.{path}.lora_B.weight"] = up.contiguous().clone()
    alpha: Any = adaptation.lora_scale * rank
    peft.LoraConfig(
        task_type="SEQ_2_SEQ_LM" if backbone.family == "t5" else "CAUSAL_LM",
        base_model_name_or_path=model,
        revision=revision,
        r=rank,
        lora_alpha=int(alpha) if float(alpha).is_integer() else alpha,
        lora_dropout=adaptation.lora_dropout,
        target_modules=_target_modules(backbone, paths),
        fan_in_fan_out=isinstance(backbone.model.get_submodule(min(paths)), Conv1D),
        inference_mode=True,
    ).save_pretrained(str(folder))
    (folder / WEIGHT_FILES[0]).write_bytes(save(tensors, metadata={"format": "pt"}))


def merge_into_model(backbone: Backbone, adaptation: Adaptation) -> None:
    """Afterwards `backbone.model` is for saving, and the backbone is of no more use."""
    if getattr(backbone.model, "is_quantized", False):
        dequantize(backbone.model)
    for path, down, up in _matrices(backbone, adaptation):
        layer: Any = backbone.model.get_submodule(path)
        (layer.weight.T if isinstance(layer, Conv1D) else layer.weight).addmm_(up, down, alpha=adaptation.lora_scale)


def _target_modules(backbone: Backbone, paths: set[str]) -> list[str]:
    """The layers' own names, or their whole paths where a name would also stand for a module that has no block."""
    modules = [path for path, _ in backbone.model.named_modules()]
    names = {path: path.rpartition(".")[2] for path in paths}
    exact = {name for name in set(names.values()) if named_by(name, modules) <= paths}
    return sorted({name if name in exact else path for path, name in names.items()})


def _matrices(backbone: Backbone, adaptation: Adaptation) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Each adapted module's path, with its A and B."""
    for name, block in adaptation.lora.items():
        yield from zip(backbone.projections[name].paths, block.A, block.B, strict=True)


def _read_tensors(folder: Path) -> tuple[Path, dict[str, Tensor]]:
    file = next((folder / name for name in WEIGHT_FILES if (folder / name).is_file()), None)
    if file is None:
        raise UserError(f"{folder / WEIGHT_FILES[0]} is missing")
    try:
        tensors = peft.load_peft_weights(str(folder), device="cpu")
    except (OSError, EOFError, RuntimeError, SafetensorError, UnpicklingError) as error:
        raise UserError(f"cannot read {file}: {error}") from None
    if not tensors:
        raise UserError(f"{file} holds no tensors")
    for name, tensor in tensors.items():
        if not tensor.numel():
            raise UserError(f"{file}: {name} is empty, as happens when weights are saved while ZeRO-3 shards them")
        if not tensor.isfinite().all():
            raise UserError(f"{file}: {name} holds NaN or infinity")
    return file, tensors


def _check_fit(file: Path, tensors: Mapping[str, Tensor], adapted: peft.PeftModel) -> None:
    """PEFT itself skips names that it does not know, and leaves missing blocks at zero."""
    needed = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
    known = adapted.state_dict() | needed  # an adapter may carry whole layers of the model, such as its embeddings
    if strays := tensors.keys() - known.keys():
        raise UserError(f"{file}: {len(strays)} of its tensors match nothing in the model, such as {min(strays)}")
    if missing := needed.keys() - tensors.keys():
        raise UserError(f"{file} lacks {len(missing)} tensors that {CONFIG_FILE} calls for, such as {min(missing)}")
    for name, tensor in tensors.items():
        if tensor.shape != known[name].shape:
            raise UserError(
                f"{file}: {name} has shape {tuple(tensor.shape)}, where the model and {CONFIG_FILE} call for "
                f"{tuple(known[name].shape)}. Was it trained on another model?"
            )
