"""`cgcl doctor`: checks this machine. It keeps no download, and contacts no host but the model hub."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from fnmatch import fnmatch
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from pipeline_lib.commands.outputs import check_writable
from pipeline_lib.data.model_files import model_family, model_folder
from pipeline_lib.data.wordnet import FILES, read_records
from pipeline_lib.errors import UserError
from pipeline_lib.files import BUNDLE, cache_folder
from pipeline_lib.jobs.gpus import DRIVER_FILES, visible_gpus
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.models import ModelRef, resolve_model
from pipeline_lib.spec.settings import Grid

_SLURM_COMMANDS = ("sbatch", "srun", "sacct", "scancel")
_HUB_SECONDS = 10
_MODEL_PARTS = {
    "PyTorch weights": (
        "model.safetensors",
        "pytorch_model.bin",
        "model.safetensors.index.json",
        "pytorch_model.bin.index.json",
    ),
    "tokeniser": ("tokenizer.json", "*.model", "merges.txt"),
}


@dataclass(frozen=True)
class Finding:
    """A problem stops the experiment. A note matters only for some uses."""

    verdict: Literal["ok", "note", "problem"]
    subject: str
    found: str
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.verdict:<8} {self.subject}: {self.found}" + (f"\n{'':<8} Fix: {self.fix}" if self.fix else "")


def examine(config: Path | None) -> list[Finding]:
    config = config or BUNDLE / "config" / "demo.yaml"
    grids = load_experiment(config).grids
    prepare = (
        f"the first run downloads it. To download it now, run `cgcl run {config} prepare` on a machine with a network"
    )
    return [
        check_devices(needs_gpu=any(grid.device == "cuda" for grid in grids), needs_bf16=any(map(_forces_bf16, grids))),
        check_deepspeed(is_needed=any((grid.compute.ranks or 1) > 1 for grid in grids)),
        check_slurm(),
        *(check_wordnet(location, prepare) for location in dict.fromkeys(grid.wordnet for grid in grids)),
        *(check_model(name, prepare) for name in dict.fromkeys(name for grid in grids for name in grid.models)),
    ]


def _forces_bf16(grid: Grid) -> bool:
    precisions = [method.train.get("precision", grid.train.precision) for method in grid.methods]
    return grid.device != "cpu" and "bf16" in precisions


def check_devices(*, needs_gpu: bool, needs_bf16: bool = False) -> Finding:
    import torch

    from pipeline_lib.engine.devices import advice_on_builds

    if torch.cuda.is_available():
        return _check_cards(needs_bf16)
    unusable = f"there is a GPU, but PyTorch {torch.__version__} cannot use it"
    if visible_gpus():
        driver = f"check that the driver runs CUDA {torch.version.cuda}. " if torch.version.cuda else ""
        return Finding("problem", "Devices", unusable, driver + advice_on_builds())
    if not torch.version.hip and DRIVER_FILES["hip"].exists():  # as it does for many a laptop's own graphics
        fix = "for an AMD card, install a ROCm build of PyTorch; until then jobs run on the CPU"
        return Finding("problem" if needs_gpu else "note", "Devices", unusable, fix)
    found = f"{os.cpu_count()} CPU cores and no GPU"
    if shutil.which("sbatch"):
        return Finding("note", "Devices", f"{found} on this host", "check a compute node: srun --gpus=1 cgcl doctor")
    if needs_gpu:
        return Finding("problem", "Devices", f"{found}, but the experiment says device: cuda", "set device: auto")
    return Finding("ok", "Devices", f"{found}, which is enough for small models")


def _check_cards(needs_bf16: bool) -> Finding:
    import torch

    from pipeline_lib.engine.devices import has_bf16, run_kernel

    cards, all_have_bf16 = [], True
    for index in range(torch.cuda.device_count()):
        card = torch.cuda.get_device_properties(index)
        try:
            run_kernel(torch.device("cuda", index))
        except UserError as error:
            return Finding("problem", "Devices", f"a test computation failed on the {card.name}", str(error))
        with torch.cuda.device(index):
            cards.append(f"{card.name} ({card.total_memory / 2**30:.0f} GiB, {'bf16' if has_bf16() else 'fp32 only'})")
            all_have_bf16 &= has_bf16()
    found = f"a test computation ran on {', '.join(cards)}"
    if all_have_bf16:
        return Finding("ok", "Devices", found)
    if needs_bf16:
        return Finding("problem", "Devices", f"{found}, but the experiment says precision: bf16", "set precision: fp32")
    return Finding(
        "note", "Devices", found, "expect fp32 to need twice the memory of bf16, and to take several times as long"
    )


def check_deepspeed(*, is_needed: bool) -> Finding:
    # In a process of its own, since a broken build may crash and a sound one prints warnings.
    trial = subprocess.run([sys.executable, "-c", "import deepspeed"], capture_output=True, text=True)
    if not trial.returncode:
        return Finding("ok", "DeepSpeed", version("deepspeed"))
    cause = trial.stderr.strip().rpartition("\n")[2]
    fix = "on Linux, reinstall cgcl. If the error above mentions CUDA_HOME, load your site's CUDA module"
    return Finding("problem" if is_needed else "note", "DeepSpeed", f"jobs on several devices would fail: {cause}", fix)


def check_slurm() -> Finding:
    missing = [command for command in _SLURM_COMMANDS if not shutil.which(command)]
    if missing:
        fix = "for --profile slurm, work on a login node and load your site's Slurm module. Local runs need neither"
        return Finding("note", "Slurm", f"not on PATH: {', '.join(missing)}", fix)
    if not find_spec("snakemake_executor_plugin_slurm"):
        return Finding(
            "problem",
            "Slurm",
            "Snakemake's Slurm plugin is not installed",
            "pip install snakemake-executor-plugin-slurm",
        )
    if not Path("slurm/config.yaml").is_file():
        fix = "run `cgcl init .` to write that file, then enter your cluster's partitions, which `sinfo -s` lists"
        return Finding("note", "Slurm", "Slurm's commands are on PATH, but this folder has no slurm/config.yaml", fix)
    return Finding("ok", "Slurm", "its commands, Snakemake's plugin and slurm/config.yaml are here")


def check_wordnet(location: str | None, prepare: str) -> Finding:
    try:
        for name in FILES:
            read_records(location, name)
    except UserError as error:
        if location or any(cache_folder().glob("wordnet*")):
            return Finding("problem", "WordNet", "unusable", str(error))
        try:
            check_writable(cache_folder() / "wordnet")
        except UserError as refusal:
            return Finding("problem", "WordNet", str(refusal), "set CGCL_CACHE to a folder of your own")
        return Finding("note", "WordNet", "not fetched yet; da, cgcl and the demo's tasks need it", prepare)
    return Finding("ok", "WordNet", f"3.0, in {location or cache_folder()}")


def check_model(name: str, prepare: str) -> Finding:
    subject = f"Model {name}"
    try:
        model = resolve_model(name)
        if not (model.is_folder or _is_cached(model)):
            return _check_hub(model, subject, prepare)
        folder = model_folder(model)
        _check_usable(folder, [file.name for file in folder.iterdir()])
    except UserError as error:
        return Finding("problem", subject, str(error), "correct `models` in the experiment's file")
    return Finding("ok", subject, "a complete folder" if model.is_folder else "in the cache")


def _check_usable(folder: Path, files: list[str]) -> None:
    """`folder` need hold only the model's config.json."""
    model_family(folder)
    for part, patterns in _MODEL_PARTS.items():
        if not any(fnmatch(file, pattern) for file in files if "/" not in file for pattern in patterns):
            raise UserError(f"it has no {part}, since none of its files matches {', '.join(patterns)}")


def _is_cached(model: ModelRef) -> bool:
    try:
        return model_folder(model).exists()
    except UserError:
        return False


def _check_hub(model: ModelRef, subject: str, prepare: str) -> Finding:
    from huggingface_hub import HfApi, errors, hf_hub_download

    name, log_in = model.repository, "run `hf auth login` or set HF_TOKEN"
    revision = model.revision
    try:
        files = [
            file.rfilename for file in HfApi().model_info(name, revision=revision, timeout=_HUB_SECONDS).siblings or []
        ]
        if "config.json" not in files:
            raise UserError("it has no config.json, so it is not a complete model in transformers' format")
        with TemporaryDirectory() as scratch:
            config = Path(hf_hub_download(name, "config.json", revision=revision, cache_dir=scratch))
            try:
                _check_usable(config.parent, files)
            except UserError as error:
                raise UserError(str(error).replace(str(config.parent), name)) from None
    except UserError:
        raise
    except errors.GatedRepoError:
        return Finding("problem", subject, "gated", f"accept its terms at https://huggingface.co/{name}, then {log_in}")
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        return Finding("problem", subject, "the Hub has no such model", f"check its name; if it is private, {log_in}")
    except Exception as error:  # being offline, a proxy and a time-out each raises its own kind
        fix = f"check the network and HF_HUB_OFFLINE, or run `hf download {name}` on a host that shares your HF_HOME"
        cause = str(error).strip().partition("\n")[0]
        return Finding("problem", subject, f"not in the cache, and the request to the Hub failed: {cause}", fix)
    return Finding(
        "note", subject, "not fetched yet; it is available on the Hub, and cgcl supports its type and files", prepare
    )
