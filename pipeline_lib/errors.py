"""The one exception that commands print without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Something the user can put right. The message names the cause and the fix."""


def unknown(kind: str, value: object, choices: Iterable[object]) -> str:
    """The message for a name that is not among its valid choices."""
    names = [str(choice) for choice in choices]
    close = get_close_matches(str(value).lower(), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"unknown {kind} {value!r}.{hint} Valid choices: {', '.join(names)}"
