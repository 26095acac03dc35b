"""What every part of the schema shares: strict keys, short forms, and errors that point at a key."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, StringConstraints, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from selfinstruct.core.errors import suggest
from selfinstruct.core.text import shortened
from selfinstruct.experiment.yaml_file import KeyPath, typed


def refusal(cause: str, *keys: str | int) -> PydanticCustomError:
    """A validation error that points at `keys` below the value being checked."""
    return PydanticCustomError("refused", "{cause}", {"cause": cause, "keys": keys})


class Section(BaseModel):
    model_config = ConfigDict(
        hide_input_in_errors=True,
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        serialize_by_alias=True,
    )

    @classmethod
    def long_form(cls, value: Any) -> Any:
        """The mapping that a short form stands for."""
        return value

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        value = cls.long_form(value)
        if not isinstance(value, dict):
            return value
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in value:
            if key not in known:
                raise refusal(f"unknown key. {suggest(str(key), known)}", key)
        return {key: item for key, item in value.items() if item is not None}


def as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple | range) else [value]


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Texts = Annotated[list[Text], BeforeValidator(as_list, json_schema_input_type=str | int | list[str | int])]
FreeForm = Annotated[dict[str, Any], BeforeValidator(typed)]


class SettingError(Exception):
    """A fault at a key, whose file and line the loader adds."""

    def __init__(self, path: KeyPath, cause: str) -> None:
        self.path, self.cause = path, cause

    @classmethod
    def first_of(cls, error: ValidationError, under: KeyPath = ()) -> "SettingError":
        fault = error.errors()[0]
        path = (*under, *fault["loc"], *fault.get("ctx", {}).get("keys", ()))
        cause = fault["msg"]
        if fault["type"] == "missing":
            cause = "this key is required."
        elif fault["type"] in ("model_type", "dict_type"):
            cause = "this must be a mapping of keys to values."
        elif fault["type"] == "string_pattern_mismatch":  # not echoed: it may be a pasted key
            cause = "give the name of an environment variable, not its value."
        elif fault["type"] != "refused":
            cause = f"{cause[0].lower()}{cause[1:]}, not {shortened(repr(fault['input']))}."
        return cls(path, cause)
