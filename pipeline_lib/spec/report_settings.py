"""The settings of tables, figures and statistics."""

from collections.abc import Collection

from pydantic import Field

from pipeline_lib.errors import UserError, unknown
from pipeline_lib.spec.schema import Schema


class ReportSettings(Schema):
    """The key `report`."""

    reference: str | None = None
    """The label or name of the method that all others are tested against. By default each one's host, or `olora`."""
    confidence: float = Field(default=0.95, ge=0.5, lt=1)
    """The level of the intervals. A difference is significant where its corrected p is below one minus this."""
    decimals: int = Field(default=2, ge=0, le=6)
    """Decimal places of the scores in tables."""
    latex_notes: bool = True
    """Whether a LaTeX table has its caption and notes beneath it."""
    examples: int = Field(default=3, ge=0, le=50)
    """Rows of each task that `report.html` quotes with their answers. With 0, it quotes none."""

    def check_reference(self, methods: Collection[str]) -> None:
        if self.reference is not None and self.reference not in methods:
            raise UserError(f"report.reference: {unknown('method', self.reference, dict.fromkeys(methods))}")
