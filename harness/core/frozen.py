"""The base of every type that is read from a file or given as a result."""

from pydantic import BaseModel, ConfigDict

Interval = tuple[float, float]


class Frozen(BaseModel):
    """Immutable, and strict about unknown keys, so that a typo is never a silent default."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,  # the input may be a key typed in the wrong place
        defer_build=True,  # a command pays only for the types it uses
    )


class Versioned(Frozen):
    """A stored JSON document. The default of its `format_version` is the one that is written."""

    format_version: int = 1
