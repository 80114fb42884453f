"""`cgcl init`: starts a working folder."""

import shlex
from pathlib import Path

from pipeline_lib.commands.outputs import check_writable
from pipeline_lib.errors import UserError
from pipeline_lib.files import BUNDLE, write_text

_FILES = {
    "experiment.yaml": Path(__file__).with_name("templates") / "experiment.yaml",
    "slurm/config.yaml": BUNDLE / "slurm" / "config.yaml",
}


def start_experiment(folder: Path) -> str:
    for name in _FILES:
        check_writable(folder / name)
        if (folder / name).exists():
            raise UserError(f"{folder / name} exists, so nothing was written. Move it, or choose another folder")
    for name, template in _FILES.items():
        write_text(folder / name, template.read_text(encoding="utf-8"))
    written = " and ".join(str(folder / name) for name in _FILES)
    steps = [f"cd {shlex.quote(str(folder))}", "cgcl plan experiment.yaml", "cgcl run experiment.yaml"]
    return "\n  ".join([f"Wrote {written}. Next:", *steps])
