"""Tokenises prompts and answers in the form that a model expects: plain, or as the turns of a chat."""

import json
import re
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import takewhile
from operator import itemgetter
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

from pipeline_lib.data.chat_template import ChatTurn, render_turn

_LOOKS_LIKE_A_MARKER = re.compile(r"<[|｜].+[|｜]>")


class EncodedPrompt(NamedTuple):
    ids: np.ndarray
    offsets: list[tuple[int, int]]
    """The characters of `ids[first_token:]`, as far as those can be part of the prompt."""
    first_token: int = 0
    first_character: int = 0
    """Where the prompt starts, as `offsets` count."""

    def tokens_of(self, start: int, end: int) -> tuple[int, int]:
        """The range of `ids` that holds these characters of the prompt."""
        first = bisect_right(self.offsets, self.first_character + start, key=itemgetter(1))
        last = bisect_left(self.offsets, self.first_character + end, key=itemgetter(0))
        return self.first_token + first, self.first_token + max(first, last)


class PromptFormat(ABC):
    end_token: int

    @abstractmethod
    def encode(self, prompts: Sequence[str]) -> list[EncodedPrompt]: ...

    @abstractmethod
    def answer_tokens(self, answer: str, follows: str) -> list[int]:
        """Without the end token. `follows` is the fixed end of the task's prompts."""

    def verbatim_tokens(self, answer: str, follows: str) -> list[int]:
        """The same for an answer that needs no space before it."""
        return self.answer_tokens(answer, follows)

    def verbatim_answer(self, written: str) -> str:
        """Without what the format itself puts around an answer."""
        return written

    def suffix(self, suffix: str) -> str:
        """The part of a task's suffix that is tokenised with its prompts."""
        return suffix


class _Plain(PromptFormat):
    def __init__(self, tokenizer: Any, end_token: int) -> None:
        self._tokenizer, self.end_token = tokenizer, end_token

    def encode(self, prompts: Sequence[str]) -> list[EncodedPrompt]:
        return [self._encoded(encoding) for encoding in self._tokenizer.encode_batch(prompts)]

    def _encoded(self, encoding: Any) -> EncodedPrompt:
        offsets = encoding.offsets
        while offsets and offsets[-1][1] == 0:  # an added end token has no place in the text
            offsets.pop()
        # A model needs one token to read, and GPT-2's tokeniser adds none to an empty prompt.
        return EncodedPrompt(np.array(encoding.ids or [self.end_token]), offsets)


class EncoderDecoderFormat(_Plain):
    """An answer is a text of its own, and begins with a start token where texts do, as BART's do."""

    def __init__(self, tokenizer: Any, end_token: int) -> None:
        super().__init__(tokenizer, end_token)
        probe = tokenizer.encode("a")
        self._start = probe.ids[: len(list(takewhile(bool, probe.special_tokens_mask)))]

    def answer_tokens(self, answer: str, follows: str) -> list[int]:
        return self._start + _tokens(self._tokenizer, answer)


class CausalFormat(_Plain):
    """An answer continues its prompt, after a space unless the prompt ends in white space."""

    def suffix(self, suffix: str) -> str:
        return suffix.rstrip(" ")  # a word's token holds the space before it

    def answer_tokens(self, answer: str, follows: str) -> list[int]:
        kept = self.suffix(follows)
        gap = follows[len(kept) :] or ("" if kept[-1:].isspace() else " ")
        return _continuation(self._tokenizer, kept, gap + answer)

    def verbatim_tokens(self, answer: str, follows: str) -> list[int]:
        return _continuation(self._tokenizer, follows, answer)


class ChatFormat(PromptFormat):
    """The tokens of `apply_chat_template`, except that markers in a prompt or an answer stay text.

    Tokenisers split at markers before all else, so only the stretch between the two markers around a prompt is
    tokenised for each row. That is done by a copy of the tokeniser which knows no markers. Unguessable stand-ins take
    the place of those two, because a marker may swallow white space or keep a space from being added.
    """

    def __init__(self, loaded: Any, default_end_token: int) -> None:
        self.turn: ChatTurn = render_turn(loaded)
        turn = self.turn
        markers = _markers(loaded, turn)
        self._tokenizer = _without_markers(loaded.backend_tokenizer, markers)

        def split(text: str) -> tuple[list[int], list[int]]:
            ids = loaded.encode(text, add_special_tokens=False, split_special_tokens=False)
            return ids, [place for place, token in enumerate(ids) if token in markers]

        def from_last_marker(text: str) -> str:
            ids, places = split(text)
            if not places:
                return text
            marker = markers[ids[places[-1]]]
            return self._stand_in(marker) + text.rpartition(marker.content)[2]

        ids, places = split(turn.opening)
        self._head = ids[: places[-1] + 1] if places else []
        self._before_prompt = from_last_marker(turn.opening)
        self._before_answer = from_last_marker(turn.closing)

        ids, places = split(turn.closing)
        self._tail = ids[places[0] :] if places else []
        self._after_prompt = turn.closing
        if places:
            marker = markers[self._tail[0]]
            self._after_prompt = turn.closing.partition(marker.content)[0] + self._stand_in(marker)

        ids, places = split(turn.ending)
        self.end_token, self._after_answer = default_end_token, ""
        if places:
            marker = markers[ids[places[0]]]
            self.end_token = ids[places[0]]
            self._after_answer = "" if marker.lstrip else turn.ending.partition(marker.content)[0]

    def encode(self, prompts: Sequence[str]) -> list[EncodedPrompt]:
        kept = [prompt.strip() for prompt in prompts] if self.turn.trims else prompts
        stretches = [self._before_prompt + prompt + self._after_prompt for prompt in kept]
        encodings = self._tokenizer.encode_batch(stretches, add_special_tokens=False)
        return [self._encoded(*each) for each in zip(prompts, kept, encodings, strict=True)]

    def answer_tokens(self, answer: str, follows: str) -> list[int]:
        return _continuation(self._tokenizer, self._before_answer, self.turn.gap + answer + self._after_answer)

    def verbatim_answer(self, written: str) -> str:
        return written.removeprefix(self.turn.gap).removesuffix(self._after_answer)

    def _encoded(self, prompt: str, kept: str, encoding: Any) -> EncodedPrompt:
        inner, start = slice(1 if self._head else 0, -1 if self._tail else None), len(self._before_prompt)
        offsets = encoding.offsets[inner]
        first = bisect_right(offsets, start, key=itemgetter(1))
        last = bisect_left(offsets, start + len(kept), key=itemgetter(0))
        trimmed = len(prompt) - len(prompt.lstrip()) if self.turn.trims else 0
        ids = np.array(self._head + encoding.ids[inner] + self._tail)
        return EncodedPrompt(ids, offsets[first:last], len(self._head) + first, start - trimmed)

    def _stand_in(self, marker: Any) -> str:
        from tokenizers import AddedToken

        text = f"<{uuid4().hex}>"
        flags = {flag: getattr(marker, flag) for flag in ("lstrip", "rstrip", "normalized")}
        self._tokenizer.add_tokens([AddedToken(text, **flags)])
        return text


def _markers(loaded: Any, turn: ChatTurn) -> dict[int, Any]:
    """Added tokens that steer a chat, flagged as special or not. Others, such as runs of spaces, are vocabulary."""
    written = "\n".join((loaded.get_chat_template(), turn.opening, turn.closing, turn.ending))
    return {
        number: token
        for number, token in loaded.backend_tokenizer.get_added_tokens_decoder().items()
        if token.special
        or _LOOKS_LIKE_A_MARKER.fullmatch(token.content)
        or (token.content in written and not token.content.isspace())
    }


def _without_markers(tokenizer: Any, markers: dict[int, Any]) -> Any:
    description = json.loads(tokenizer.to_str()) | {"padding": None, "truncation": None}
    for token in description["added_tokens"]:
        token["special"] = token["id"] in markers
    copy = type(tokenizer).from_str(json.dumps(description))
    copy.encode_special_tokens = True
    return copy


def _continuation(tokenizer: Any, before: str, text: str) -> list[int]:
    """The tokens of `text` where it follows `before`. If the two would share a token, it follows a line break."""
    for context in filter(None, (before, "\n")):
        own, joint = _tokens(tokenizer, context), _tokens(tokenizer, context + text)
        if joint[: len(own)] == own:
            return joint[len(own) :]
    return _tokens(tokenizer, text)


def _tokens(tokenizer: Any, text: str) -> list[int]:
    return tokenizer.encode(text, add_special_tokens=False).ids
