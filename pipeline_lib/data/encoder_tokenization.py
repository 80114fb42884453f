"""Token rows for a sentence encoder, which reads a text without any prompt and writes nothing."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pipeline_lib.data.encoder_config import read_encoder_config
from pipeline_lib.data.model_config import model_family, read_config
from pipeline_lib.data.token_checks import check_readable
from pipeline_lib.data.tokenization import PromptTokenizer, TokenRow
from pipeline_lib.errors import UserError
from pipeline_lib.spec.task import Task

# These number their positions from 2.
_OFFSET_TYPES = ("roberta", "xlm-roberta", "camembert", "mpnet")


def open_tokenizer(folder: Path, max_source_tokens: int, *, chat_template: bool = True) -> PromptTokenizer:
    if model_family(folder) == "encoder":
        return EncoderTokenizer(folder, max_source_tokens)
    return PromptTokenizer(folder, max_source_tokens, chat_template=chat_template)


class EncoderTokenizer(PromptTokenizer):
    """Of its base it offers only `rows` and `check`, since the rest is about prompts and answers."""

    def __init__(self, folder: Path, max_source_tokens: int) -> None:
        from transformers import AutoTokenizer

        loaded, config = AutoTokenizer.from_pretrained(folder), read_config(folder)
        if not hasattr(loaded, "backend_tokenizer"):
            raise UserError(f"the model in {folder} has no fast tokeniser (tokenizer.json). Use a model that has one")
        self.backend, self.unknown_token, self.chat_turn = loaded.backend_tokenizer, loaded.unk_token_id, None
        self.backend.no_padding()
        self.backend.no_truncation()
        self.backend.encode_special_tokens = True  # a "[SEP]" in a user's text stays text
        self.max_source_tokens, self._config = max_source_tokens, read_encoder_config(folder)
        positions = config.get("max_position_embeddings")
        usable = positions and positions - 2 * (config["model_type"] in _OFFSET_TYPES)
        self._longest_row = min(filter(None, (self._config.max_tokens, loaded.model_max_length, usable)))
        self._closing_tokens = self.backend.encode("a").special_tokens_mask[::-1].index(0)

    def rows(
        self, task: Task, texts: Sequence[str], labels: Sequence[str] | None = None, text_tokens: int | None = None
    ) -> list[TokenRow]:
        """The task's header takes the place of the model's own prefix. A row's `text` is what is to be pooled."""
        prefix, closing = task.header or self._config.prefix, self._closing_tokens
        whole = [(prefix + text).lower() if self._config.lowers_case else prefix + text for text in texts]
        start = len(self.backend.encode(prefix)) - closing if prefix and not self._config.pools_prefix else 0
        limit, rows = min(self.max_source_tokens, self._longest_row), []
        for encoding in self.backend.encode_batch_fast(whole):
            ids = encoding.ids
            kept = ids[: limit - closing] + ids[len(ids) - closing :] if len(ids) > limit else ids
            first = min(start, len(kept) - 1)
            rows.append(TokenRow(np.array(kept), text_start=first, text_end=len(kept), shortened=len(ids) > limit))
        return rows

    def check(
        self,
        task: Task,
        max_answer_tokens: int | None = None,
        texts: Sequence[str] = (),
        *,
        learnt: bool = False,
        answers: Sequence[str] = (),
    ) -> None:
        if task.is_written:
            raise UserError(
                f"task {task.name} has written answers, but an encoder cannot generate text. Choose a language model"
            )
        check_readable(self, task, texts)
