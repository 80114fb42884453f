"""The settings of tables, figures and statistics."""

from pipeline_lib.spec.schema import Schema


class ReportSettings(Schema):
    """The key `report`."""

    reference: str | None = None
    """The method that the others are compared with."""
