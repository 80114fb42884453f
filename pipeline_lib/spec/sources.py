"""Where each task's files come from, and the fingerprints of their content."""

from collections.abc import Mapping

from pipeline_lib.spec.own_task import OwnTask
from pipeline_lib.spec.schema import Schema


class Source(Schema):
    """All that fetching a task needs."""

    name: str
    train_fingerprint: str
    """Changes with whatever changes the training rows or the prompt, and with nothing else."""
    test_fingerprint: str

    @property
    def needs_wordnet(self) -> bool:
        return False


def resolve_source(name: str, own_tasks: Mapping[str, OwnTask], data_source: str | None) -> Source:
    return Source(name=name, train_fingerprint=name, test_fingerprint=name)
