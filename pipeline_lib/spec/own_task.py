"""The settings of a user's own task."""

from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, StringConstraints, field_validator, model_validator

from pipeline_lib.spec.schema import Schema

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class OwnTask(Schema):
    """An item of `tasks`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    train: Text = "train"
    """The training file: CSV, TSV, JSON, JSON Lines or Parquet. With `dataset`, the name of a split."""
    test: Text | None = None
    """The test file, or split. Without it, a share of the training rows is held out."""
    dataset: Text | None = None
    """A Hub dataset, as `owner/name` or `owner/name@revision`, or a folder laid out like one."""
    subset: Text | None = None
    """The dataset's configuration, if it has several."""
    text: tuple[Text, ...] = Field(default=("text",), min_length=1)
    """The column that holds the text, or a list of columns."""
    label: Text = "label"
    """The column that holds the label."""
    label_names: dict[Text, Text] = Field(default_factory=dict)
    """The name of each value in the label column; a list names 0, 1, 2 and so on. Other values are refused."""
    instruction: Text = "Which label fits the following text?"
    """The question that opens every prompt."""
    list_labels: bool = True
    """Whether the prompt lists the labels. Turn it off if they would crowd out the text."""
    held_out: float = Field(default=0.2, gt=0, lt=1)
    """Without `test`: the share of each label's rows that is kept for testing."""
    drop_overlap: bool = False
    """Drop, and count, test rows whose text also occurs in training. By default they are refused."""

    @field_validator("text", mode="before")
    @classmethod
    def _one_or_several(cls, columns: Any) -> Any:
        return columns if isinstance(columns, list | tuple) else [columns]

    @field_validator("label_names", mode="before")
    @classmethod
    def _number_a_list(cls, names: Any) -> Any:
        if not isinstance(names, list | tuple):
            return names
        if any(str(name).isdecimal() for name in names):
            raise ValueError("a list names the values 0, 1, 2 and so on; to name them by numbers, write {value: name}")
        return dict(enumerate(names))

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.dataset is None and "train" not in self.model_fields_set:
            raise ValueError("name a file as train, or a Hub dataset as dataset")
        if self.dataset is None and self.subset:
            raise ValueError("subset is a part of a Hub dataset, and needs the key dataset")
        if self.test and self.held_out != type(self).model_fields["held_out"].default:
            raise ValueError("give either test or held_out, not both")
        if len({column_key(column) for column in (*self.text, self.label)}) <= len(self.text):
            raise ValueError(f"a column is named twice among text and label: {', '.join((*self.text, self.label))}")
        return self


def column_key(name: str) -> str:
    """Column names match whatever their case and spacing."""
    return " ".join(name.replace("_", " ").casefold().split())
