"""What all LoRA methods share: the block being trained, and the frozen blocks of earlier tasks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field, PositiveFloat

from pipeline_lib.methods.base import Method, State
from pipeline_lib.methods.deferred import torch
from pipeline_lib.modeling.adaptation import PROJECTIONS, Adaptation, Lora

if TYPE_CHECKING:
    from pipeline_lib.data.codec import Row

CURRENT, PAST = "lora", "past_lora"


def blocks(state: State, which: str) -> dict[str, Lora]:
    """The `CURRENT` block or the `PAST` ones, by projection; empty if there are none."""
    if f"{which}.q.A" not in state:
        return {}
    return {name: Lora(state[f"{which}.{name}.A"], state[f"{which}.{name}.B"]) for name in PROJECTIONS}


def all_blocks(state: State) -> dict[str, Lora]:
    """Every block as one branch, oldest first, so that the number of tasks hardly changes the cost."""
    past, current = blocks(state, PAST), blocks(state, CURRENT)
    if not (past and current):
        return past or current
    return {
        name: Lora(torch.cat([old.A, current[name].A], 1), torch.cat([old.B, current[name].B], 2), old.A.shape[1])
        for name, old in past.items()
    }


class LoraMethod(Method):
    uses_lora = True
    learning_rates: ClassVar = {"t5": 1e-3, "llama": 1e-3}
    is_one_adapter: ClassVar[bool] = True
    """Whether `all_blocks` is the whole model, for every input."""

    class Settings(Method.Settings):
        rank: int = Field(default=8, ge=1, le=256)
        """The rank of one block."""
        lora_alpha: PositiveFloat = 32.0
        """A block's output is scaled by `lora_alpha / rank`."""
        lora_dropout: float = Field(default=0.1, ge=0, le=0.9)
        """Dropout on the branch's input."""

    def freeze_block(self) -> None:
        """Move the current block, if there is one, behind the past ones."""
        for name, block in all_blocks(self.state).items():
            self.state[f"{PAST}.{name}.A"], self.state[f"{PAST}.{name}.B"] = block.A, block.B
        for name in PROJECTIONS:
            self.state.pop(f"{CURRENT}.{name}.A", None)
            self.state.pop(f"{CURRENT}.{name}.B", None)

    def fresh_block(self) -> dict[str, Lora]:
        """A is Kaiming-uniform and B is zero."""
        sites, rank, width = len(self.model.sites), self.settings.rank, self.model.width
        return {
            name: Lora(
                self.uniform((sites, rank, width), width**-0.5, "lora", name),
                torch.zeros(sites, self.model.output_size(name), rank),
            )
            for name in PROJECTIONS
        }

    def train_block(self, start: dict[str, Lora]) -> None:
        for name, block in start.items():
            self.train_weights(f"{CURRENT}.{name}.A", block.A)
            self.train_weights(f"{CURRENT}.{name}.B", block.B)

    def adapt(self, state: State, rows: Sequence[Row], task: int) -> Adaptation:
        settings = self.settings
        return Adaptation(all_blocks(state), settings.lora_alpha / settings.rank, settings.lora_dropout)
