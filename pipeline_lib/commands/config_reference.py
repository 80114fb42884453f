"""Writes docs/config.md from the settings models: `python -m pipeline_lib.commands.config_reference`."""

import sys
from collections.abc import Iterator, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import yaml
from pydantic.fields import FieldInfo

from pipeline_lib.files import BUNDLE, write_text
from pipeline_lib.methods.base import Method
from pipeline_lib.methods.lora import LoraMethod
from pipeline_lib.spec.declaration import Declaration
from pipeline_lib.spec.registry import registry
from pipeline_lib.spec.schema import Schema
from pipeline_lib.spec.settings import Experiment, Grid

PAGE = BUNDLE / "docs" / "config.md"
COMMAND = "python -m pipeline_lib.commands.config_reference"
_WORDS: dict[Any, str] = {int: "integer", float: "number", str: "text", bool: "`true` or `false`"}
_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
_INTRODUCTION = f"""# Config reference

<!-- Generated from the settings' docstrings by `{COMMAND}`. -->

An experiment is one YAML file. An unknown key is refused, and relative paths start at the working folder.
A list of one item may be written as that item.

```yaml
name: trial
models: [google-t5/t5-small]
methods: [olora, {{name: olora+cgcl, label: weak KL, alpha: 0.001}}]
orders: {{mine: [dbpedia, amazon]}}
train: {{steps: 50}}
```"""
_METHODS = """## Methods

A method's settings stand beside its `name` in an item of `methods`, or under `method_settings` for every use of it.
A host with modifiers takes the settings of all its parts."""


def config_reference() -> str:
    top_level = {"name": Experiment.model_fields["name"], **Grid.model_fields, **Experiment.model_fields}
    sections = [_INTRODUCTION, "## Top level", _table(top_level)]
    for key, field in top_level.items():
        for model in _models_in(field.annotation):
            if model is not Grid:
                sections += [f"## `{key}`", str(model.__doc__), _table(model.model_fields)]
    sections += [_METHODS, "### Every host", _table(Method.Settings.model_fields)]
    sections += ["### LoRA hosts", _table(_beyond(LoraMethod.Settings, Method.Settings))]
    shipped = [method for method in registry().values() if method.__module__.startswith("pipeline_lib.")]
    for method in sorted(shipped, key=lambda method: method.is_modifier):
        sections += _describe_method(method)
    return "\n\n".join(sections) + "\n"


def _describe_method(method: type[Declaration]) -> list[str]:
    is_lora = issubclass(method.Settings, LoraMethod.Settings)
    kind = "A modifier." if method.is_modifier else "A LoRA host." if is_lora else "A host."
    summary = (method.__doc__ or sys.modules[method.__module__].__doc__ or "").partition("\n")[0]
    rates = " and ".join(f"{rate:g} for `{family}`" for family, rate in method.learning_rates.items())
    own = _beyond(method.Settings, LoraMethod.Settings if is_lora else Method.Settings)
    about = f"{summary}\n{kind}" + (f" Its default learning rate is {rates}." if rates else "")
    return [f"### `{method.name}`", about, *([_table(own)] if own else [])]


def _beyond(model: type[Schema], base: type[Schema]) -> dict[str, FieldInfo]:
    """The fields that `base` lacks, or has with another default."""
    shared = base.model_fields
    return {
        key: own for key, own in model.model_fields.items() if key not in shared or own.default != shared[key].default
    }


def _models_in(annotation: Any) -> Iterator[type[Schema]]:
    if isinstance(annotation, type) and issubclass(annotation, Schema):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _table(fields: Mapping[str, FieldInfo]) -> str:
    lines = ["| Key | Values | Default | Meaning |", "|---|---|---|---|"]
    for key, field in fields.items():
        if not field.description:
            raise ValueError(f"the setting {key!r} needs a docstring")
        meaning = " ".join(field.description.split()).replace("|", r"\|")
        default = "" if key == "grids" else _default(field)  # the top level stands in for it
        lines.append(f"| `{key}` | {_values(field.annotation, field.metadata)} | {default} | {meaning} |")
    return "\n".join(lines)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default is None or field.default_factory:
        return ""
    return f"`{yaml.safe_dump([field.default], default_flow_style=True, width=1000).strip()[1:-1]}`"


def _values(annotation: Any, metadata: Any = ()) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _values(arguments[0], [*arguments[1:], *metadata])
    if origin is Literal:
        return " or ".join(f"`{choice}`" for choice in arguments)
    if origin in (Union, UnionType):
        return " or ".join(_values(argument, metadata) for argument in arguments if argument is not NoneType)
    if origin in (tuple, list):
        return f"list: {_values(arguments[0])}"
    limits = [f"{sign} {getattr(m, name):g}" for m in metadata for name, sign in _BOUNDS.items() if hasattr(m, name)]
    return f"{_WORDS.get(annotation, 'mapping')} {', '.join(limits)}".strip()


if __name__ == "__main__":
    write_text(PAGE, config_reference())
