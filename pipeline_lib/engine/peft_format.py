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

from pipeline_lib.data.codec import Row
from pipeline_lib.errors import UserError
from pipeline_lib.modeling.adaptation import Adaptation
from pipeline_lib.modeling.backbone import Backbone
from pipeline_lib.modeling.loading import as_backbone, load_pretrained

CONFIG_FILE = "adapter_config.json"
WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_PROBE = Row(source=np.arange(5, 21), target=np.array([5]))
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
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach().clone())
        model.config.tie_word_embeddings = False
    try:
        adapted = peft.PeftModel(model, config).eval()
        _check_fit(file, tensors, adapted)
        peft.set_peft_model_state_dict(adapted, tensors)
        expected = _stock_logits(adapted)
        backbone = as_backbone(adapted.merge_and_unload().to(device))
    except (ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"{folder / CONFIG_FILE} cannot be merged into the model in {model_folder}: {error}") from None
    with torch.no_grad():
        found = backbone.read([_PROBE], Adaptation()).logits[0].cpu()
    if (found - expected).abs().max() > _PROBE_TOLERANCE * expected.abs().max():
        raise UserError(f"merging {file} changes its answers, as happens where it adapts weights that layers share")
    return backbone


def write_adapter(folder: Path, backbone: Backbone, adaptation: Adaptation, model: str, revision: str | None) -> None:
    rank = adaptation.lora["q"].A.shape[1]
    tensors, modules = {}, set()
    for path, down, up in _matrices(backbone, adaptation):
        modules.add(path.rpartition(".")[2])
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
        target_modules=sorted(modules),
        inference_mode=True,
    ).save_pretrained(str(folder))
    (folder / WEIGHT_FILES[0]).write_bytes(save(tensors, metadata={"format": "pt"}))


def merge_into_model(backbone: Backbone, adaptation: Adaptation) -> None:
    for path, down, up in _matrices(backbone, adaptation):
        backbone.model.get_submodule(path).weight.addmm_(up, down, alpha=adaptation.lora_scale)


def _matrices(backbone: Backbone, adaptation: Adaptation) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Each adapted module's path, with its A and B."""
    for name, block in adaptation.lora.items():
        for site, down, up in zip(backbone.sites, block.A, block.B, strict=True):
            yield site.projections[name], down, up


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


@torch.no_grad()
def _stock_logits(adapted: peft.PeftModel) -> Tensor:
    inputs = {"input_ids": torch.tensor(_PROBE.source)[None]}
    if adapted.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = torch.tensor([[adapted.config.decoder_start_token_id]])
    return adapted(**inputs, use_cache=False).logits[0, -1]
