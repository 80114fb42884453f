"""The base of every validated model, and its error messages."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from pipeline_lib.errors import UserError, unknown


class Schema(BaseModel):
    """Immutable, and closed to unknown keys. A field's docstring is its entry in the config reference."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict) and (strays := values.keys() - cls.model_fields.keys()):
            raise ValueError(unknown("key", min(strays, key=str), cls.model_fields))
        return values

    @classmethod
    def parse(cls, values: object, where: str) -> Self:
        """Validate what a user wrote; `where` says which part of which file it is."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UserError("\n".join(f"{where}: {_describe(problem)}" for problem in error.errors())) from None


def _describe(problem: Any) -> str:
    place = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "value_error":
        cause = str(problem["ctx"]["error"])
    elif problem["type"] == "missing":
        cause = "this key is required"
    else:
        cause = f"{problem['msg']}, not {problem['input']!r}"
    return f"{place}: {cause}" if place else cause
