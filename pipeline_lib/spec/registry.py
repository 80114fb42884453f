"""Finds methods by name, and joins a host with its modifiers."""

import pkgutil
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from itertools import combinations, permutations
from typing import Any

from pipeline_lib.errors import UserError, unknown
from pipeline_lib.spec.declaration import Declaration

ENTRY_POINT_GROUP = "cgcl.methods"


@cache
def registry() -> dict[str, type[Declaration]]:
    """Every named class in `pipeline_lib/methods/`, and those that installed packages offer as entry points."""
    package = import_module("pipeline_lib.methods")
    modules = [import_module(f"{package.__name__}.{found.name}") for found in pkgutil.iter_modules(package.__path__)]
    methods = {
        member.name: member
        for module in modules
        for member in vars(module).values()
        if isinstance(member, type) and issubclass(member, Declaration) and "name" in vars(member)
    }
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        method = entry.load()
        if methods.setdefault(method.name, method) is not method:
            raise UserError(f"{entry.value} is named {method.name!r}, as is another method: rename or uninstall it")
    return dict(sorted(methods.items()))


def find_part(name: str) -> type[Declaration]:
    if name not in registry():
        raise UserError(unknown("method", name, registry()))
    return registry()[name]


@cache
def method_class(name: str) -> type[Declaration]:
    """The class for a name such as `olora+cgcl`: modifiers are mixins in front of their host."""
    host, *modifiers = (find_part(part.strip().lower()) for part in name.split("+"))
    modifiers.sort(key=lambda modifier: modifier.name)
    _check_combination(name, host, modifiers)
    if not modifiers:
        return host
    bases = (*modifiers, host)
    own_settings = dict.fromkeys(base.Settings for base in bases if base.Settings is not Declaration.Settings)
    namespace = {
        "name": "+".join(part.name for part in (host, *modifiers)),
        "title": " + ".join(part.title for part in (host, *modifiers)),
        "is_modifier": False,
        "prediction_settings": tuple(key for base in bases for key in base.prediction_settings),
        "Settings": type("Settings", tuple(own_settings) or (Declaration.Settings,), {"__module__": __name__}),
    }
    return type("".join(base.__name__ for base in bases), bases, namespace)


def _check_combination(name: str, host: type[Declaration], modifiers: list[type[Declaration]]) -> None:
    def refuse(reason: str) -> UserError:
        return UserError(f"method {name!r}: {reason}")

    if host.is_modifier:
        raise refuse(f"{host.name} is a modifier and needs a host before it, as in olora+{host.name}")
    for modifier in modifiers:
        if not modifier.is_modifier:
            choices = ", ".join(key for key, part in registry().items() if part.is_modifier)
            raise refuse(f"{modifier.name} is a host, and only modifiers may follow a +: {choices}")
    for part, other in permutations((host, *modifiers), 2):
        if issubclass(part, other):
            raise refuse(f"{part.name} already includes {other.name}")
        if reason := part.refuses(other):
            raise refuse(reason)
    for part, other in combinations((host, *modifiers), 2):
        if shared := part.Settings.model_fields.keys() & other.Settings.model_fields.keys():
            raise refuse(f"{part.name} and {other.name} both have a setting named {min(shared)!r}")


def build_method(name: str, settings: Mapping[str, Any]) -> Declaration:
    method = method_class(name)
    return method(method.Settings.parse(dict(settings), f"method {name!r}"))
