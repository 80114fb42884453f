"""Reads YAML as people write it. Values stay text until the settings model says what they are.

Left to itself, YAML reads `007` as 7, `no` as false and `1.10` as 1.1, and keeps only the last of two equal keys.
"""

import re
from itertools import count
from pathlib import Path

import yaml

from pipeline_lib.errors import UserError

MAX_BYTES = 2**18
MAX_VALUES = 200_000
# The keys of these sections are names, not settings, and keep their spelling.
_KEYED_BY_NAME = {"orders", "tasks", "label_names", "method_settings"}
_NO_BREAK_SPACE_AS_SYNTAX = re.compile(r"(^[ -]*|:)\xa0", re.MULTILINE)
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


def read_yaml(path: Path) -> object:
    try:
        root = yaml.compose(_read_text(path), yaml.SafeLoader)
        return root and _Converter(path).convert(root)
    except yaml.reader.ReaderError as error:
        raise UserError(f"{path}: {error.reason}. Remove the character at position {error.position}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(filter(None, (error.context, error.problem)))
        advice = "Indent with spaces, not tabs" if "\\t" in cause else "Check the indentation, brackets and quotes"
        raise UserError(f"{path}{line}: invalid YAML: {cause}. {advice}") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply, or an alias contains itself") from None


def _read_text(path: Path) -> str:
    """Snakemake parses the file too, so what it cannot read is refused here, by name, rather than mended."""
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UserError(f"{path} is larger than {MAX_BYTES // 1024} KiB, the limit for an experiment's file")
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8. Save it as UTF-8") from None
    if found := _NO_BREAK_SPACE_AS_SYNTAX.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise UserError(f"{path}, line {line}: a no-break space, as copied from a web page. Type a plain space")
    return text


class _Converter:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.converted = count(1)

    def convert(self, node: yaml.Node, keys_are_names: bool = False) -> object:
        if next(self.converted) > MAX_VALUES:
            raise UserError(f"{self.path} has over {MAX_VALUES:,} values once its aliases are written out")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, keys_are_names)
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, keys_are_names) for item in node.value]
        return None if node.tag == _NULL else node.value.strip()

    def _mapping(self, node: yaml.MappingNode, keys_are_names: bool) -> dict[str, object]:
        merged: dict[str, object] = {}
        own: dict[str, object] = {}
        for key_node, value_node in node.value:
            where = f"{self.path}, line {key_node.start_mark.line + 1}"
            if not isinstance(key_node, yaml.ScalarNode):
                raise UserError(f"{where}: a key must be plain text")
            if key_node.tag == _MERGE:
                value = self.convert(value_node, keys_are_names)
                for block in value if isinstance(value, list) else [value]:
                    if not isinstance(block, dict):
                        raise UserError(f"{where}: << takes a mapping or a list of mappings")
                    merged = block | merged
                continue
            key = key_node.value.strip()
            if not keys_are_names:
                key = re.sub(r"[\s-]+", "_", key.lower())
            if key in own:
                raise UserError(f"{where}: the key {key!r} is given twice. Keep one")
            own[key] = self.convert(value_node, not keys_are_names and key in _KEYED_BY_NAME)
        return merged | own
