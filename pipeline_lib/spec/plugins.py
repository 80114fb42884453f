"""Users' own methods: loading them from files, and hashing their code for the identities of their stages."""

import ast
import sys
import traceback
from collections.abc import Iterator
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from pipeline_lib.errors import UserError
from pipeline_lib.spec.identity import digest

_PACKAGE = __name__.partition(".")[0]


def load_plugin(path: Path) -> ModuleType:
    if not path.is_file() or path.suffix != ".py":
        raise UserError(f"plugin {path} is not a Python file. Relative paths start at the working folder")
    file = path.resolve()
    try:
        return _load(file, _hash_sources(file, file.parent, None))
    except Exception as error:  # whatever a user's file raises
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise UserError(f"cannot load plugin {place}: {type(error).__name__}: {error}") from None


@cache
def _load(file: Path, content: str) -> ModuleType:
    """Under a name of its own, so that two files or two versions of one never meet."""
    spec = spec_from_file_location(f"cgcl_plugin_{digest(str(file), content)}", file)
    assert spec
    sys.modules[spec.name] = module = module_from_spec(spec)
    for name in {parts[0] for parts in _imports(ast.parse(file.read_bytes()), ()) if parts} & sys.modules.keys():
        beside, loaded = file.with_name(f"{name}.py"), getattr(sys.modules[name], "__file__", None)
        if beside.is_file() and loaded != str(beside):
            raise ImportError(
                f"{beside} cannot be imported, because it has the same name as {loaded or 'a built-in module'}. Rename "
                "the file"
            )
    sys.path.insert(0, str(file.parent))  # for the files beside it
    try:
        # Python's cached bytecode would miss an edit of the same length within the same second.
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    finally:
        sys.path.remove(str(file.parent))
    return module


@cache
def source_hash(module_name: str) -> str:
    """Of a module's code, and of the user's other code that it imports. Comments and layout do not count."""
    module = sys.modules[module_name]
    if not getattr(module, "__file__", None):  # a class from a notebook, which no job could load either
        return ""
    file = Path(str(module.__file__)).resolve()
    root = file.parents[module_name.count(".") + (file.name == "__init__.py")]
    is_installed = root.name in {"site-packages", "dist-packages"}
    return _hash_sources(file, root, module_name.partition(".")[0] if is_installed else None)


def _hash_sources(first: Path, root: Path, only_package: str | None) -> str:
    sources: dict[Path, str] = {}
    waiting = [first]
    while waiting:
        if (file := waiting.pop()) not in sources:
            tree = ast.parse(file.read_bytes(), file)
            sources[file] = ast.unparse(tree)
            for parts in _imports(tree, file.relative_to(root).parts[:-1]):
                if parts and parts[0] != _PACKAGE and only_package in {None, parts[0]}:
                    place = root.joinpath(*parts)
                    waiting += [found for found in (place.with_suffix(".py"), place / "__init__.py") if found.is_file()]
    return digest(sorted(sources.values()))


def _imports(tree: ast.AST, package: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Every dotted name that might be a module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else ()
            module = (*start, *(node.module.split(".") if node.module else ()))
            yield from (module, *((*module, alias.name) for alias in node.names))
