"""`cgcl doctor`: checks this machine. It downloads nothing, and contacts no host but the model hub."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from pipeline_lib.commands.base_model import repository
from pipeline_lib.commands.outputs import check_writable
from pipeline_lib.data.model_files import model_family, model_folder
from pipeline_lib.data.wordnet import FILES, read_records
from pipeline_lib.errors import UserError
from pipeline_lib.files import BUNDLE, cache_folder
from pipeline_lib.jobs.gpus import visible_gpus
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.models import ModelRef, resolve_model

_SLURM_COMMANDS = ("sbatch", "srun", "sacct", "scancel")
_HUB_SECONDS = 10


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
    prepare = f"`cgcl run {config} prepare` fetches it now, on a machine with a network; so does the first run"
    return [
        check_devices(needs_gpu=any(grid.device == "cuda" for grid in grids)),
        check_deepspeed(is_needed=any((grid.compute.ranks or 1) > 1 for grid in grids)),
        check_slurm(),
        *(check_wordnet(location, prepare) for location in dict.fromkeys(grid.wordnet for grid in grids)),
        *(check_model(name, prepare) for name in dict.fromkeys(name for grid in grids for name in grid.models)),
    ]


def check_devices(*, needs_gpu: bool) -> Finding:
    import torch

    if torch.cuda.is_available():
        cards = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
        return Finding(
            "ok", "Devices", ", ".join(f"{card.name} ({card.total_memory / 2**30:.0f} GiB)" for card in cards)
        )
    if visible_gpus():
        if torch.version.cuda:
            fix = f"update the NVIDIA driver to one that runs CUDA {torch.version.cuda}, and check CUDA_VISIBLE_DEVICES"
        else:
            fix = f"install the CUDA build: pip install --force-reinstall torch=={torch.__version__.partition('+')[0]}"
        return Finding("problem", "Devices", f"there is a GPU, but PyTorch {torch.__version__} cannot use it", fix)
    found = f"{os.cpu_count()} CPU cores and no GPU"
    if shutil.which("sbatch"):
        return Finding("note", "Devices", f"{found} on this host", "check a compute node: srun --gpus=1 cgcl doctor")
    if needs_gpu:
        return Finding("problem", "Devices", f"{found}, but the experiment says device: cuda", "set device: auto")
    return Finding("ok", "Devices", f"{found}, which is enough for small models")


def check_deepspeed(*, is_needed: bool) -> Finding:
    # In a process of its own, since a broken build may crash and a sound one prints warnings.
    trial = subprocess.run([sys.executable, "-c", "import deepspeed"], capture_output=True, text=True)
    if not trial.returncode:
        return Finding("ok", "DeepSpeed", version("deepspeed"))
    cause = trial.stderr.strip().rpartition("\n")[2]
    fix = "on Linux, install cgcl again; if the cause names CUDA_HOME, load your site's CUDA module"
    return Finding("problem" if is_needed else "note", "DeepSpeed", f"jobs on several devices would fail: {cause}", fix)


def check_slurm() -> Finding:
    missing = [command for command in _SLURM_COMMANDS if not shutil.which(command)]
    if missing:
        fix = "for --profile slurm, work on a login node and load your site's Slurm module. Local runs need neither"
        return Finding("note", "Slurm", f"not on PATH: {', '.join(missing)}", fix)
    if not find_spec("snakemake_executor_plugin_slurm"):
        return Finding("problem", "Slurm", "Snakemake lacks its plugin", "pip install snakemake-executor-plugin-slurm")
    if not Path("slurm/config.yaml").is_file():
        fix = "`cgcl init .` writes one; name in it the partitions that `sinfo -s` lists"
        return Finding("note", "Slurm", "its commands are here, but this folder has no slurm/config.yaml", fix)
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
        model_family(folder)
    except UserError as error:
        return Finding("problem", subject, str(error), "correct `models` in the experiment's file")
    return Finding("ok", subject, "a complete folder" if model.is_folder else "in the cache")


def _is_cached(model: ModelRef) -> bool:
    try:
        return model_folder(model).exists()
    except UserError:
        return False


def _check_hub(model: ModelRef, subject: str, prepare: str) -> Finding:
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

    name, log_in = repository(model), "run `hf auth login` or set HF_TOKEN"
    try:
        url = hf_hub_url(name, "config.json", revision=model.name.partition("@")[2] or None)
        get_hf_file_metadata(url, timeout=_HUB_SECONDS)
    except errors.GatedRepoError:
        return Finding("problem", subject, "gated", f"accept its terms at https://huggingface.co/{name}, then {log_in}")
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.EntryNotFoundError):
        return Finding("problem", subject, "the Hub has no such model", f"check its name; if it is private, {log_in}")
    except Exception as error:  # being offline, a proxy and a time-out each raises its own kind
        fix = f"check the network and HF_HUB_OFFLINE, or run `hf download {name}` on a host that shares your HF_HOME"
        cause = str(error).strip().partition("\n")[0]
        return Finding("problem", subject, f"not in the cache, and the Hub does not serve it: {cause}", fix)
    return Finding("note", subject, "not fetched yet, and the Hub serves it", prepare)
