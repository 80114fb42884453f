"""Turns texts and labels into token rows, and generated tokens back into answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pipeline_lib.data.chat_template import ChatTurn, has_chat_template
from pipeline_lib.data.fields import free_spans
from pipeline_lib.data.loaded_tokenizers import load_tokenizer
from pipeline_lib.data.model_files import model_family
from pipeline_lib.data.prompt_formats import CausalFormat, ChatFormat, EncodedPrompt, EncoderDecoderFormat, PromptFormat
from pipeline_lib.data.token_checks import check_task, no_room
from pipeline_lib.errors import UserError
from pipeline_lib.spec.task import PROMPT_SUFFIX, Cut, Task

_ENCODED_AT_ONCE = 512  # an encoding with offsets is many times the size of its ids


@dataclass(frozen=True, eq=False)
class TokenRow:
    """One input to the model. It does not say which task it is from."""

    source: np.ndarray
    target: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """The answer and, unless it was cut, one end token; empty when the answer is to be generated."""
    text_start: int = 0
    text_end: int = 0
    shortened: bool = False

    @property
    def text(self) -> np.ndarray:
        """The row's own text, without the header and the answer suffix."""
        return self.source[self.text_start : self.text_end]


class PromptTokenizer:
    def __init__(self, folder: Path, max_source_tokens: int, *, chat_template: bool = True) -> None:
        loaded = load_tokenizer(folder)
        if not hasattr(loaded, "backend_tokenizer"):
            raise UserError(f"the model in {folder} has no fast tokeniser (tokenizer.json). Use a model that has one")
        if loaded.eos_token_id is None:
            raise UserError(f"the tokeniser in {folder} has no end token. Name an eos_token in tokenizer_config.json")
        self._format: PromptFormat
        self.chat_turn: ChatTurn | None = None
        self.backend = loaded.backend_tokenizer
        self.backend.no_padding()
        self.backend.no_truncation()
        if chat_template and has_chat_template(folder):
            self._format = ChatFormat(loaded, loaded.eos_token_id)
            self.chat_turn = self._format.turn
        else:
            plain = CausalFormat if model_family(folder) == "llama" else EncoderDecoderFormat
            self._format = plain(self.backend, loaded.eos_token_id)
        self.backend.encode_special_tokens = True  # an "<|endoftext|>" in a user's text stays text
        self.end_token = self._format.end_token
        self.unknown_token: int | None = loaded.unk_token_id
        self.max_source_tokens = max_source_tokens

    @property
    def uses_chat_template(self) -> bool:
        return self.chat_turn is not None

    def rows(
        self, task: Task, texts: Sequence[str], labels: Sequence[str] | None = None, text_tokens: int | None = None
    ) -> list[TokenRow]:
        """`text_tokens` shortens each row's own text further, as far as its markers allow."""
        targets = {label: self.target(label, task) for label in set(labels or ())}
        rows = []
        for start in range(0, len(texts), _ENCODED_AT_ONCE):
            chunk = texts[start : start + _ENCODED_AT_ONCE]
            encodings = self._encode(task, chunk)
            for index, (text, encoding) in enumerate(zip(chunk, encodings, strict=True), start):
                target = targets[labels[index]] if labels else np.empty(0, np.int64)
                rows.append(self._row(task, text, encoding, target, text_tokens))
        return rows

    def plain_row(self, source: str, target: str | None = None) -> TokenRow:
        """A row outside any task's prompt, such as a generator's trigger and the text it should write."""
        ids = self._format.encode([source])[0].ids
        return TokenRow(ids, np.empty(0, np.int64) if target is None else self.target(target), len(ids), len(ids))

    def tokens(self, text: str) -> list[int]:
        return self.backend.encode(text, add_special_tokens=False).ids

    def target(self, answer: str, task: Task | None = None) -> np.ndarray:
        """The answer and the end token, or only the start of an answer that is over the task's limit."""
        tokens = self.answer_tokens(answer, task)
        if task and task.max_answer_tokens and len(tokens) > task.max_answer_tokens:
            return np.array(tokens[: task.max_answer_tokens])  # an end token would teach it to stop in mid-sentence
        return np.array([*tokens, self.end_token])

    def answer_tokens(self, answer: str, task: Task | None = None) -> list[int]:
        """The whole answer, tokenised where it will stand. Without a task it follows the usual suffix."""
        if task and task.is_verbatim:
            return self._format.verbatim_tokens(answer, task.suffix)
        follows = task.suffix if task else PROMPT_SUFFIX
        if task and not follows and task.fields[-1].after[-1:].isspace():
            follows = "\n"  # the text itself ends in white space, so the answer needs none
        return self._format.answer_tokens(answer, follows)

    def suffix(self, task: Task) -> str:
        """How the task's prompts end for this model. A causal model writes a final space itself, with its answer."""
        return self._format.suffix(task.suffix)

    def decode(self, answers: Sequence[Sequence[int]], task: Task | None = None) -> list[str]:
        """Without white space at either end, unless the task's metric counts it."""
        kept = [[token for token in ids if token != self.end_token] for ids in answers]  # it may not be flagged special
        tidy = self._format.verbatim_answer if task and task.is_verbatim else str.strip
        return [tidy(text) for text in self.backend.decode_batch(kept)]

    def prompt_length(self, task: Task, text: str) -> int:
        """In tokens, before any shortening."""
        return len(self._encode(task, [text])[0].ids)

    def check(
        self,
        task: Task,
        max_answer_tokens: int | None = None,
        texts: Sequence[str] = (),
        *,
        learnt: bool = False,
        answers: Sequence[str] = (),
    ) -> None:
        """Refuse a task that this model cannot learn or answer. Only a few hundred of the texts are read.

        A task that is already `learnt` is not refused for what only training it again could mend. `answers` are
        those of the task's rows.
        """
        check_task(self, task, max_answer_tokens, texts, answers, learnt=learnt)

    def _encode(self, task: Task, texts: Sequence[str]) -> list[EncodedPrompt]:
        suffix = self.suffix(task)
        return self._format.encode([task.header + text + suffix for text in texts])

    def _row(
        self, task: Task, text: str, prompt: EncodedPrompt, target: np.ndarray, text_tokens: int | None
    ) -> TokenRow:
        ids = prompt.ids

        def tokens_of(start: int, end: int) -> tuple[int, int]:
            return prompt.tokens_of(len(task.header) + start, len(task.header) + end)

        text_start, text_end = tokens_of(0, len(text))
        excess = len(ids) - self.max_source_tokens
        unwanted = text_end - text_start - text_tokens if text_tokens else 0
        if max(excess, unwanted) <= 0:
            return TokenRow(ids, target, text_start, text_end)
        fields = [tokens_of(*span) for span in free_spans(task, text)]
        if sum(end - start for start, end in fields) <= excess:
            raise no_room(task, self.max_source_tokens)
        cut = _tokens_to_cut(fields, max(excess, unwanted), task.cut)
        return TokenRow(np.delete(ids, cut), target, text_start, text_end - len(cut), shortened=True)


def _tokens_to_cut(fields: list[tuple[int, int]], excess: int, cut: Cut) -> np.ndarray:
    """Take one token after another from whichever field is then the longest."""
    positions = np.concatenate([np.arange(start, end) for start, end in fields])
    depths = np.concatenate([_depths(end - start, cut) for start, end in fields])
    positions, first = np.unique(positions, return_index=True)
    return positions[np.argsort(-depths[first], kind="stable")[:excess]]


def _depths(length: int, cut: Cut) -> np.ndarray:
    """For each token of a field, how many of the field's tokens outlast it."""
    places = np.arange(length)
    if cut == "middle":
        return np.minimum(2 * places + 1, 2 * places[::-1])
    return places if cut == "end" else places[::-1]
