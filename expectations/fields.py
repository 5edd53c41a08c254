"""What the sections of a plan are made of."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator


class Null(str):
    """An unquoted `null`, `~` or nothing: no value, except in a list of codes, where it is text."""


class WrongKey(ValueError):
    """A fault that belongs to a key below the section that found it."""

    def __init__(self, key: tuple[str, ...], message: str) -> None:
        super().__init__(message)
        self.key = key


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the choice nearest to a misspelt word, or else lists the choices."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if close := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]}?"
    return f"The choices are: {', '.join(by_folded.values()) or 'none'}."


def visible(text: str) -> str:
    """Without zero-width spaces, soft hyphens, marks of direction and their like."""
    return text if text.isascii() else "".join(it for it in text if unicodedata.category(it) != "Cf")


def plain(text: str) -> str:
    """A header or code without the differences of case and spacing that carry no meaning."""
    return " ".join(unicodedata.normalize("NFKC", visible(text)).split()).casefold()


def header_key(name: str) -> str:
    """A header without case, spacing and punctuation: `Heart Rate` is `heart_rate`."""
    return re.sub(r"[\s_.()\[\]/-]+", "", plain(name))


def _listed(value: Any) -> Any:
    """Take a single item for a list of one."""
    if isinstance(value, Null) and not value:
        return []
    return [value] if isinstance(value, str | int | float) else value


def _or_none(value: Any) -> Any:
    return None if isinstance(value, Null) else value


Scalar = str | float | bool
Name = Annotated[str, Field(min_length=1, max_length=200)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_listed, json_schema_input_type=list[Scalar] | Scalar)]
Codes = Annotated[
    tuple[str, ...], BeforeValidator(_listed, json_schema_input_type=list[Scalar | None] | Scalar | None)
]
Bound = Annotated[float | None, BeforeValidator(_or_none)]


class PlanSection(BaseModel):
    """A frozen part of the plan, in which a key left empty takes its default."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                raise WrongKey((key,), f"is not a key that a plan has here. {nearest(key, cls.model_fields)}")
        return {key: value for key, value in given.items() if not isinstance(value, Null)}


class Limits(PlanSection):
    """The levels from which a check warns and refuses."""

    warn: float = Field(ge=0)
    refuse: float = Field(ge=0)

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.warn > self.refuse:
            raise ValueError("warn must not be above refuse.")
        return self
