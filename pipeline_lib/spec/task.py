"""What a model is told about a task. It travels with the task's rows and in every later checkpoint."""

from pipeline_lib.spec.schema import Schema

ANSWER_CUE = "\nAnswer:"


class Task(Schema):
    name: str
    header: str
    """The start of every prompt: the task's family and name, its instruction and its options."""
    labels: tuple[str, ...]

    def prompt(self, text: str) -> str:
        return self.header + text + ANSWER_CUE
