"""The settings of a user's own task."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, StringConstraints, field_validator, model_serializer, model_validator

from pipeline_lib.errors import listed
from pipeline_lib.spec.columns import column_key, column_number
from pipeline_lib.spec.prompt_template import Template, parse_template
from pipeline_lib.spec.schema import Schema
from pipeline_lib.spec.task import GROWING_HEADER, MAX_ANSWER_TOKENS

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
INSTRUCTION = GROWING_HEADER.strip()
_REPLACED_BY_PROMPT = {"instruction", "list_labels"}
_FOR_LABELS = {"label", "label_names", "list_labels", "batches"}
_FOR_TARGETS = {"target", "metric", "max_answer_tokens"}


class OwnTask(Schema):
    """An item of `tasks`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    train: Text | None = "train"
    """The training file: CSV, TSV, Excel, JSON, JSON Lines or Parquet. With `dataset`, the name of a split, or `null`.
    A task without one can only be monitored."""
    test: Text | None = None
    """The test file, or split. Without it, a share of the training rows is held out."""
    dataset: Text | None = None
    """A Hub dataset, as `owner/name` or `owner/name@revision`, or a folder laid out like one."""
    subset: Text | None = None
    """The dataset's configuration, if it has several."""
    text: tuple[Text, ...] = Field(default=("text",), min_length=1)
    """The column that holds the text, by name or by number from 1, or a list of columns."""
    label: Text = "label"
    """The column that holds the label, by name or by number."""
    target: tuple[Text, ...] | None = Field(default=None, min_length=1)
    """In place of `label`: the column that holds a written answer or a list of them, or a list of such columns.
    For chats it is `assistant`."""
    metric: Literal["rouge_l", "token_f1", "exact_match"] | None = None
    """How written answers are scored; by default `rouge_l`. Changing it reruns no model."""
    max_answer_tokens: int | None = Field(default=None, ge=1, le=MAX_ANSWER_TOKENS)
    """Written answers are cut to this length, in training too. By default every training answer fits."""
    batches: int | None = Field(default=None, ge=2, le=1000)
    """Deal the labels into this many tasks, `NAME-1` and so on. In an order, `NAME` stands for all of them."""
    header: bool | None = None
    """Whether the files have a header row, where columns are numbers. By default the first row must show which."""
    sheet: Text | None = None
    """The sheet of a workbook in which several have the columns."""
    label_names: dict[Text, Text] = Field(default_factory=dict)
    """The name of each value in the label column; a list names 0, 1, 2 and so on. Other values are refused."""
    instruction: Text = INSTRUCTION
    """The question that opens every prompt. Written answers and multiple choice have defaults of their own."""
    list_labels: bool = True
    """Whether the prompt lists the labels. Turn it off if they would crowd out the text."""
    prompt: Text | None = None
    """The whole prompt, in place of `instruction`, with `{column}` for each text column and `{labels}` if wanted."""
    held_out: float = Field(default=0.2, gt=0, lt=1)
    """Without `test`: the share of each label's rows, or of all written answers, that is kept for testing."""
    drop_overlap: bool = False
    """Drop, and count, test rows whose text also occurs in training. By default they are refused."""

    @property
    def template(self) -> Template:
        return parse_template(self.prompt or "", self.text)

    @property
    def text_columns(self) -> tuple[str, ...]:
        """In the order in which the prompt shows them."""
        return self.template.columns if self.prompt else self.text

    @property
    def answer_columns(self) -> tuple[str, ...]:
        return self.target or (self.label,)

    @model_serializer(mode="wrap")
    def _leave_out_unused(self, dump: Any) -> dict[str, Any]:
        """What is written must be valid when read again, and unused settings are no part of a task's identity."""
        unused = {key for key in ("header", "sheet", "prompt", "batches", *_FOR_TARGETS) if getattr(self, key) is None}
        unused |= _FOR_LABELS if self.target else set()
        unused |= _REPLACED_BY_PROMPT if self.prompt else set()
        return {key: value for key, value in dump(self).items() if key not in unused}

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, task: Any) -> Any:
        """A test file alone has no training rows, and a setting of written answers says that the task has them."""
        if not isinstance(task, dict):
            return task
        implied: dict[str, Any] = {} if task.get("dataset") else {"train": None}
        if "label" not in task and any(task.get(key) for key in _FOR_TARGETS):
            implied["target"] = "target"
        return implied | task

    @field_validator("text", "target", mode="before")
    @classmethod
    def _one_or_several(cls, columns: Any) -> Any:
        return columns if isinstance(columns, list | tuple | None) else [columns]

    @field_validator("label_names", mode="before")
    @classmethod
    def _number_a_list(cls, names: Any) -> Any:
        if not isinstance(names, list | tuple):
            return names
        if any(str(name).isdecimal() for name in names):
            raise ValueError(
                "a list gives names to the label values 0, 1, 2 and so on, so a number in it is ambiguous. Write a "
                "mapping instead, as {value: name}"
            )
        return dict(enumerate(names))

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        columns = (*self.text, *self.answer_columns)
        answer = "target" if self.target else "label"
        if not (self.train or self.test):
            raise ValueError("the task has no data. Set train to a file, or dataset to a Hub dataset")
        if self.target and (strays := sorted(_FOR_LABELS & self.model_fields_set)):
            raise ValueError(
                f"{strays[0]} applies only to tasks with labels, and this one has written answers. Remove it"
            )
        if not self.target and (strays := sorted(key for key in _FOR_TARGETS if getattr(self, key))):
            raise ValueError(
                f"{strays[0]} applies only to tasks with written answers. Remove it, or give target in place of label"
            )
        if self.dataset is None and self.subset:
            raise ValueError("subset is a part of a Hub dataset, and needs the key dataset")
        if self.test and self.held_out != type(self).model_fields["held_out"].default:
            raise ValueError("give either test or held_out, not both")
        if len(set(map(column_key, columns))) < len(columns):
            raise ValueError(f"a column is named twice among text and {answer}: {listed(columns)}")
        if self.dataset and (self.header is not None or self.sheet):
            raise ValueError("header and sheet describe a file, and cannot go with dataset")
        if self.header is False and not all(map(column_number, columns)):
            raise ValueError(f"with header: false, give text and {answer} as numbers of columns, from 1")
        if self.prompt:
            if replaced := sorted(_REPLACED_BY_PROMPT & self.model_fields_set):
                raise ValueError(
                    f"prompt defines the whole prompt, so {replaced[0]} would have no effect. Remove it. To list the "
                    "labels, put {labels} in prompt"
                )
            if self.template.lists_labels and self.target:
                raise ValueError("written answers have no labels, so remove {labels} from prompt")
        return self
