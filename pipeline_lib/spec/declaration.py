"""What a method says about itself, which is all that planning and reporting need to know."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pipeline_lib.spec.data_jobs import Noise
from pipeline_lib.spec.schema import Schema


class Declaration:
    name: ClassVar[str]
    """As configs spell it."""
    title: ClassVar[str]
    """As tables spell it."""
    revision: ClassVar[int] = 1
    """Part of a stage's identity. Raise a shipped class's own when its code changes results by more than rounding or
    another random draw would; this one covers shared code. Users' methods are identified by their source."""
    is_modifier: ClassVar[bool] = False
    learning_rates: ClassVar[Mapping[str, float]] = {}
    """The default rate for each model family, `t5` and `llama`. Empty if nothing is trained."""
    uses_lora: ClassVar[bool] = False
    """Whether `train.learning_rate` applies."""
    needs_task_id: ClassVar[bool] = False
    needs_prefix: ClassVar[bool] = False
    """Whether it puts keys and values of its own into attention, which only the packed backbone can."""
    needs_labels: ClassVar[str] = ""
    """If it works only on classification tasks, the reason, such as "keeps one mean for each class"."""
    runs_on_encoders: ClassVar[bool] = False
    """Whether it never needs the model to write, so that a sentence encoder will do."""
    leaves_rows_out: ClassVar[bool] = False
    """Whether it scores new rows as if they were not learnt, in the counts `left_out_rows` and `left_out_accuracy`."""
    stores_examples: ClassVar[bool] = False
    adds_rows: ClassVar[bool] = False
    """Whether `training_items` adds rows to the task's own."""
    is_joint: ClassVar[bool] = False
    """Trains afresh on all tasks so far, and continues no checkpoint."""
    isolates_tasks: ClassVar[bool] = False
    """Each task is answered by weights that no later task trains."""
    starts_as: ClassVar[str]
    """A simpler host that learns a first task in the same way, and shares that stage. It is not inherited."""
    prediction_settings: ClassVar[tuple[str, ...]] = ()
    """Settings that play no part in training, and so none in a stage's identity."""

    class Settings(Schema):
        pass

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @property
    def noise(self) -> Noise | None:
        """The noisy copies to precompute."""
        return None

    @property
    def keeps_old_answers(self) -> bool:
        """Whether a task's answers are final once it is learnt, so that they need scoring only once."""
        return False

    @property
    def idle_on_first_task(self) -> set[str]:
        """Settings that cannot affect a first task, so that runs which differ only in them share that stage."""
        return set()

    def updates(self, planned: int) -> int:
        """The updates that it takes for a task to which `train` gives `planned`. Tables state the number."""
        return planned

    def soft_tokens(self, tasks: int) -> int:
        """The positions that its soft prompts or prefix take in a row, after this many tasks."""
        return 0

    def tokens_to_answer(self, prompt_tokens: float) -> float:
        """What the model reads to answer one row, for sizing jobs."""
        return prompt_tokens

    def without_texts(self, notes: dict[str, Any], position: int, task: str) -> dict[str, Any]:
        """A checkpoint's notes without the texts that they keep of one task, for `cgcl clean --rows`."""
        return notes

    @classmethod
    def refuses(cls, other: type["Declaration"]) -> str | None:
        """Why this host or modifier has no meaning beside `other`, if it has none."""
        return None
