"""The settings of a user's own task."""

from pipeline_lib.spec.schema import Schema


class OwnTask(Schema):
    """An item of `tasks`."""

    train: str
    """The training file."""
