"""SLAO (Qiao and Mahdavi, 2025): one LoRA block, into which each task's trained block is merged.

Task i trains from the orthonormal factor of the last A and from the last trained B. The merged block then takes the
new A, and its B moves towards the new B by 1/√i.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeline_lib.methods.base import Lesson
from pipeline_lib.methods.deferred import torch
from pipeline_lib.methods.lora import CURRENT, LoraMethod, blocks
from pipeline_lib.methods.modifiers.recall import Recall
from pipeline_lib.modeling.adaptation import Lora
from pipeline_lib.spec.declaration import Declaration

if TYPE_CHECKING:
    from torch import Tensor

TRAINED = "trained_lora"


class Slao(LoraMethod):
    """Between tasks the current block is the merged one, so answers and exports need nothing of their own."""

    name = "slao"
    title = "SLAO"
    starts_as = "seqlora"

    @classmethod
    def refuses(cls, other: type[Declaration]) -> str | None:
        if issubclass(other, Recall):
            return (
                f"{other.name} regularises the LoRA block that is being trained, but {cls.name} predicts with a "
                "different, merged block. Choose another host, such as inclora"
            )
        return None

    def begin_task(self, lesson: Lesson) -> None:
        self.merged = blocks(self.state, CURRENT)
        start = {
            name: Lora(orthonormal_rows(block.A), self.state.get(f"{TRAINED}.{name}.B", block.B))
            for name, block in self.merged.items()
        }
        self.train_block(start or self.fresh_block())

    def end_task(self, lesson: Lesson) -> None:
        for name, merged in self.merged.items():  # a first task has nothing to be merged into
            trained = self.state[f"{TRAINED}.{name}.B"] = self.state[f"{CURRENT}.{name}.B"]
            self.state[f"{CURRENT}.{name}.B"] = merged.B.lerp(trained, len(self.tasks) ** -0.5)


def orthonormal_rows(down: Tensor) -> Tensor:
    """Gram-Schmidt on each site's rows. Rows beyond the number of inputs, which cannot be orthogonal, become zero."""
    basis, triangle = torch.linalg.qr(down.mT)
    # QR may flip a direction, which would turn its column of B against what it has learnt.
    rows = basis.mT * torch.where(triangle.diagonal(dim1=1, dim2=2) < 0, -1, 1)[..., None]
    return torch.nn.functional.pad(rows, (0, 0, 0, down.shape[1] - rows.shape[1]))
