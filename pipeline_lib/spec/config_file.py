"""Reading an experiment from YAML."""

from pathlib import Path
from typing import Any

from pipeline_lib.errors import UserError, unknown
from pipeline_lib.spec.batches import expanded
from pipeline_lib.spec.settings import Experiment, Grid, override_training
from pipeline_lib.spec.yaml_text import read_yaml


def load_experiment(path: Path, overrides: dict[str, Any] | None = None) -> Experiment:
    """`overrides` changes top-level keys, as Snakemake's `--config` does."""
    config = read_config(path)
    if isinstance(config, dict):
        config = _override(config, overrides or {})
    return parse_experiment(config, where=str(path))


def read_config(path: Path) -> object:
    config = read_yaml(path)
    if not isinstance(config, dict):
        return config
    # A key with nothing under it, as when a section's lines are all commented out, keeps its default.
    return {key: value for key, value in config.items() if value is not None}


def parse_experiment(config: object, where: str = "config") -> Experiment:
    if not isinstance(config, dict):
        raise UserError(f"{where}: expected keys such as name, models, methods and orders")
    choices = [*Experiment.model_fields, *Grid.model_fields]
    for key in config:
        if key not in choices:
            raise UserError(f"{where}: {unknown('key', key, choices)}")
    common = {key: value for key, value in config.items() if key in Grid.model_fields}
    own = {key: value for key, value in config.items() if key not in common}
    if "grids" not in own:
        grids = [Grid.parse(common, where)]
    elif isinstance(own["grids"], list):
        grids = [
            Grid.parse(_override(common, block), f"{where}, grid {number}")
            for number, block in enumerate(own["grids"], 1)
        ]
    else:
        raise UserError(f"{where}: grids must be a list of mappings, each with keys such as methods and orders")
    experiment = Experiment.parse(own | {"grids": grids}, where)
    return experiment.model_copy(update={"grids": tuple(_with_batches(grid, experiment) for grid in experiment.grids)})


def _with_batches(grid: Grid, experiment: Experiment) -> Grid:
    orders = {name: expanded(tasks, experiment.tasks) for name, tasks in grid.orders.items()}
    return grid.model_copy(update={"orders": orders, "monitor": expanded(grid.monitor, experiment.tasks)})


def grid_blocks(config: dict[str, Any]) -> list[dict[str, Any]]:
    """What each grid of a valid config says beyond the top level."""
    return config.get("grids", [{}])


def _override(common: Any, block: Any) -> Any:
    """Sections such as `train` merge key by key; lists and `orders` are replaced whole."""
    if not (isinstance(common, dict) and isinstance(block, dict)):
        return block
    merged = dict(common)
    for key, value in block.items():
        if key == "train" and isinstance(common.get(key), dict) and isinstance(value, dict):
            merged[key] = override_training(common[key], value)
        else:
            merged[key] = value if key == "orders" else _override(common.get(key), value)
    return merged
