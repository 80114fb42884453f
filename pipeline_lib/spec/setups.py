"""Turns the arguments of a `Learner` into a `Setup`, by the rules of an experiment's file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline_lib.errors import UserError, unknown
from pipeline_lib.spec.config_file import parse_experiment
from pipeline_lib.spec.method_configs import method_configs
from pipeline_lib.spec.models import resolve_model
from pipeline_lib.spec.stages import MethodChoice, Setup

FOR_ENCODERS, FOR_LANGUAGE_MODELS = "prototypes", "inclora+recall"
"""The methods that a model gets if none is named."""
_KEYS = ("train", "seed", "device", "compute", "chat_template", "max_answer_tokens", "answers", "plugins")


def make_setup(model: str | Path, method: str | Mapping[str, Any], settings: Mapping[str, Any]) -> Setup:
    if strays := settings.keys() - set(_KEYS):
        raise UserError(f"Learner: {unknown('setting', min(strays), _KEYS)}")
    config = {"name": "learner", "models": str(model), "methods": [method], "orders": {"any": "any"}, **settings}
    config["seeds"] = [config.pop("seed", 0)]
    experiment = parse_experiment(config, "Learner")
    [grid] = experiment.grids
    if grid.methods[0].sweep:
        raise UserError(
            "Learner: sweep is not supported, because a Learner trains with one set of settings. Give one value for "
            "each setting, or use `cgcl tune`"
        )
    [chosen] = method_configs(grid, experiment.plugins)
    return Setup(
        model=resolve_model(str(model)),
        method=MethodChoice.of(chosen.method, experiment.plugins),
        train=chosen.train,
        seed=grid.seeds[0],
        device=grid.device,
        compute=grid.compute,
        chat_template=bool(grid.chat_template),
        max_answer_tokens=grid.max_answer_tokens,
        answers=grid.answers,
    )
