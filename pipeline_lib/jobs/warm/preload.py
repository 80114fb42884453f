"""What a warm process loads. None of it may compute with torch, start a thread, touch a GPU or run users' code."""

import os
import pkgutil
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

from pipeline_lib.data.loaded_tokenizers import load_ahead
from pipeline_lib.data.model_files import model_folder
from pipeline_lib.jobs.calls import Call
from pipeline_lib.jobs.kinds import KINDS
from pipeline_lib.jobs.warm.client import DATA, MODEL, MODEL_KINDS
from pipeline_lib.spec.stages import Evaluation, Stage

_IMPORTED_ON_USE = {
    DATA: ("pandas",),  # by pyarrow, for each table that it builds
    MODEL: (
        "pandas",
        "pipeline_lib.modeling.checks",
        "torch.utils.tensorboard",
        "transformers.generation.utils",
        "transformers.models.auto.modeling_auto",
        "transformers.models.auto.tokenization_auto",
        "transformers.models.llama.modeling_llama",
        "transformers.models.t5.modeling_t5",
    ),
}


def import_libraries(name: str) -> None:
    if name == MODEL:
        # With the second, a library that asks whether there is a GPU does not start CUDA to find out.
        os.environ.update(HF_HUB_OFFLINE="1", PYTORCH_NVML_BASED_CUDA_CHECK="1")
        methods = import_module("pipeline_lib.methods")
        for found in pkgutil.walk_packages(methods.__path__, f"{methods.__name__}."):
            import_module(found.name)
        # The first call compiles the patterns of every kind of model, which takes longer than loading a small one.
        resolve_name("transformers.conversion_mapping:get_checkpoint_conversion_mapping")("t5")
    for kind, parts in KINDS.items():
        if (kind in MODEL_KINDS) == (name == MODEL):
            for part in parts:
                resolve_name(f"pipeline_lib.{part}")
    for module in _IMPORTED_ON_USE[name]:
        import_module(module)


def load_for_job(kind: str, folder: str, name: str, *_: str) -> None:
    """Its tokeniser, which later jobs then share. Weights are mapped from their file, which takes next to no time."""
    if kind.startswith(("train", "evaluate")):
        job = resolve_name(f"pipeline_lib.{KINDS[kind][0]}").model_validate_json(Call(Path(folder)).description(name))
        stage: Stage = job.stage if isinstance(job, Evaluation) else job
        load_ahead(model_folder(stage.model))


def has_lost_gpus() -> bool:
    """Whether this is a fork of a process in which some library has started CUDA after all."""
    return "torch" in sys.modules and sys.modules["torch"].cuda._is_in_bad_fork()
