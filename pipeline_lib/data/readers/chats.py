"""Makes a text and its answer of a record that holds a chat."""

from collections.abc import Collection, Sequence

from pipeline_lib.errors import UserError
from pipeline_lib.spec.columns import column_key

Turn = tuple[str, object]
CHAT_KEYS = {"messages", "conversations"}
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant"}


def chat_turns(record: object) -> list[Turn]:
    """The role and content of each turn, in OpenAI's form or ShareGPT's. Empty if the record is no chat."""
    members = _by_key(record)
    turns = members.get("messages") or members.get("conversations")
    found = []
    for turn in map(_by_key, turns if isinstance(turns, list) else ()):
        if not (role := column_key(str(turn.get("role") or turn.get("from") or ""))):
            return []
        found.append((_ROLES.get(role, role), turn.get("content", turn.get("value"))))
    return found


def chat_cells(
    turns: list[Turn], where: str, columns: Sequence[str], keys: Collection[str], answer_key: str
) -> list[tuple[str, str]]:
    """The chat as the first column, and its final assistant turn as `answer_key` unless the file's `keys` have that."""
    if turns[-1][0] == "assistant" and answer_key not in keys:
        answer = [(answer_key, _text(turns[-1][1], where))]
        turns = turns[:-1]
    elif answer_key not in keys and answer_key in map(column_key, columns[1:]):
        raise UserError(f"{where}: the chat does not end in an assistant turn, which is its answer. Add one")
    else:
        answer = []
    if [role for role, _ in turns] == ["user"]:
        return [(columns[0], _text(turns[0][1], where)), *answer]
    return [(columns[0], "\n".join(f"{role}: {_text(content, where)}" for role, content in turns)), *answer]


def _by_key(record: object) -> dict[str, object]:
    return {column_key(key): value for key, value in record.items()} if isinstance(record, dict) else {}


def _text(content: object, where: str) -> str:
    parts = [_by_key(part).get("text") for part in content] if isinstance(content, list) else [content]
    if not all(isinstance(part, str) for part in parts):
        raise UserError(
            f"{where}: a turn has no text, or has content other than text, such as an image. Correct it or delete the "
            "row"
        )
    return "\n".join(map(str, parts)).strip()
