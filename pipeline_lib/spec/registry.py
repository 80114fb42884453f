"""Finds methods by name, and joins a host with its modifiers."""

import pkgutil
import re
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from itertools import combinations, permutations
from pathlib import Path
from types import ModuleType
from typing import Any

from pipeline_lib.errors import UserError, unknown
from pipeline_lib.spec.declaration import Declaration
from pipeline_lib.spec.plugins import load_plugin

ENTRY_POINT_GROUP = "cgcl.methods"


Plugins = tuple[Path, ...]
"""Users' Python files that define methods."""


def registry(plugins: Plugins = ()) -> dict[str, type[Declaration]]:
    """Every named class in `pipeline_lib/methods/`, in the entry points of installed packages, and in these files."""
    methods = dict(_installed())
    for path in plugins:
        module = load_plugin(path)
        if not (found := [kind for kind in _named_classes(module) if kind.__module__ == module.__name__]):
            raise UserError(f"plugin {path} defines no method. A method is a class with a name, derived from Method")
        for kind in found:
            _add(methods, kind, str(path))
    return dict(sorted(methods.items()))


@cache
def _installed() -> dict[str, type[Declaration]]:
    package = import_module("pipeline_lib.methods")
    methods: dict[str, type[Declaration]] = {}
    for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        for kind in _named_classes(import_module(found.name)):
            _add(methods, kind, found.name)
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        _add(methods, entry.load(), entry.value)
    return methods


def _named_classes(module: ModuleType) -> list[type[Declaration]]:
    classes = (member for member in vars(module).values() if isinstance(member, type))
    return [kind for kind in classes if issubclass(kind, Declaration) and "name" in vars(kind)]


def _add(methods: dict[str, type[Declaration]], kind: type[Declaration], where: str) -> None:
    if not re.fullmatch(r"[a-z0-9_-]+", kind.name) or not hasattr(kind, "title"):
        raise UserError(
            f"{where}: method {kind.name!r} needs a title, and a name of lower-case letters, digits, _ or -"
        )
    if methods.setdefault(kind.name, kind) is not kind:
        raise UserError(
            f"{where} defines a method named {kind.name!r}, but another method already has that name. Rename or remove "
            "one of them"
        )


def find_part(name: str, plugins: Plugins = ()) -> type[Declaration]:
    if name not in (methods := _installed() if name in _installed() else registry(plugins)):
        raise UserError(unknown("method", name, methods))
    return methods[name]


def method_class(name: str, plugins: Plugins = ()) -> type[Declaration]:
    """The class for a name such as `olora+cgcl`: modifiers are mixins in front of their host."""
    return _joined(name, tuple(find_part(part.strip().lower(), plugins) for part in name.split("+")))  # type: ignore[arg-type]


@cache
def _joined(name: str, parts: tuple[type[Declaration], ...]) -> type[Declaration]:
    host, *others = parts
    modifiers = sorted(others, key=lambda modifier: modifier.name)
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
        raise refuse(
            f"{host.name} is a modifier and needs a host (the method that it modifies) before it, as in "
            f"olora+{host.name}"
        )
    for modifier in modifiers:
        if not modifier.is_modifier:
            choices = ", ".join(key for key, part in registry().items() if part.is_modifier)
            raise refuse(f"{modifier.name} is a method of its own, and only these modifiers may follow a +: {choices}")
    for part, other in permutations((host, *modifiers), 2):
        if issubclass(part, other):
            raise refuse(f"{part.name} already includes {other.name}")
        if reason := part.refuses(other):
            raise refuse(reason)
    for part, other in combinations((host, *modifiers), 2):
        if shared := part.Settings.model_fields.keys() & other.Settings.model_fields.keys():
            raise refuse(f"{part.name} and {other.name} both have a setting named {min(shared)!r}")


def build_method(name: str, settings: Mapping[str, Any], plugins: Plugins = ()) -> Declaration:
    method = method_class(name, plugins)
    return method(method.Settings.parse(dict(settings), f"method {name!r}"))
