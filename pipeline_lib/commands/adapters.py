"""Anyone's PEFT adapter, or a whole model, ready to answer."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline_lib.commands.export import PROMPTS_FILE, SETTINGS_FILE
from pipeline_lib.data.model_files import obtain_model
from pipeline_lib.engine.devices import MIXED, RunPrecision, open_devices
from pipeline_lib.engine.learner import Learner
from pipeline_lib.engine.peft_format import CONFIG_FILE, load_adapted, read_config
from pipeline_lib.errors import UserError
from pipeline_lib.spec.records import as_it_answered
from pipeline_lib.spec.settings import Device
from pipeline_lib.spec.setups import make_setup


def open_adapter(folder: Path, model: str | None, device: Device, settings: Mapping[str, Any]) -> Learner:
    """It answers as an untrained model would. An export's own settings come before the given ones."""
    # The model stays in fp32 either way, and only a CPU with fast bf16 drafts its labels.
    precision: RunPrecision = "fp32" if settings.get("train", {}).get("precision") == "fp32" else MIXED
    settings = {**settings, **_exported_settings(folder)}
    if not (folder / CONFIG_FILE).is_file():
        if not (folder / "config.json").is_file():
            raise UserError(f"{folder} is neither a PEFT adapter, with {CONFIG_FILE}, nor a model or a finished stage")
        return Learner.of(make_setup(folder, "zeroshot", settings), folder, open_devices(device, precision, alone=True))
    config = read_config(folder)
    named = config.base_model_name_or_path
    if not (model or named):
        raise UserError(f"{folder / CONFIG_FILE} names no base model: give --model")
    setup = make_setup(model or str(named), "zeroshot", settings)
    if setup.train.quantization:
        raise UserError(
            f"{folder} was trained on a model quantised to 4 bits, so it cannot be scored as an adapter. Give "
            "--adapter the stage's folder, or a model written by `cgcl export --merged`"
        )
    base = setup.model
    if named and base.repository != named:
        print(f"Note: {folder / CONFIG_FILE} names {named} as its base model, not {base.name}", file=sys.stderr)
    model_folder = obtain_model(base, config.revision if base.name == named else None)
    devices = open_devices(device, precision, alone=True)
    return Learner.of(setup, model_folder, devices, load_adapted(model_folder, folder, devices.device))


def _exported_settings(folder: Path) -> dict[str, Any]:
    if (folder / SETTINGS_FILE).is_file():
        return as_it_answered(json.loads((folder / SETTINGS_FILE).read_bytes()))
    return as_it_answered({"chat_template": False}) if (folder / PROMPTS_FILE).is_file() else {}  # 0.1 used none
