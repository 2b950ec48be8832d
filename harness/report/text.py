"""Text as it is shown: with its control codes spelt out, and with a tone or a link."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from harness.core.wording import MISSING

Tone = Literal["good", "bad", "unsure", "muted", "strong"]

_BLOCKS = "▁▂▃▄▅▆▇█"
# Control codes but tab and newline, marks that reorder text, and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
COMMAND = re.compile(r"`(harness [a-z -]+)`")
"""A command that a sentence names."""
_FIGURE = re.compile(rf"[\[<>±~$+-]* ?\d[\d,.]*(?:[ %,\]]|e[+-]|$)|{MISSING}$|$")


class Toned(NamedTuple):
    """Text with a meaning that colour shows."""

    text: str
    tone: Tone

    def __str__(self) -> str:
        return self.text


class Link(str):
    """Text that is a link in a page's table or tabs, and plain text anywhere else."""

    href: str

    def __new__(cls, text: str, href: str) -> "Link":
        link = super().__new__(cls, text)
        link.href = href
        return link


Cell = str | int | Toned


def plain(text: object) -> str:
    r"""The text with each control code spelt out, as `\x1b`."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text).replace("\r\n", "\n"))


def cell_text(cell: Cell) -> str:
    return f"{cell:,}" if isinstance(cell, int) else plain(cell)


def figure_columns(rows: Iterable[Sequence[Cell]]) -> set[int]:
    """The columns that hold only figures, and so align on the right. The first holds names."""
    columns = enumerate(zip(*rows, strict=True))
    return {i for i, cells in columns if i and all(_FIGURE.match(cell_text(c)) for c in cells)}


def sparkline(values: Iterable[float | None], low: float, high: float) -> str:
    """`▂▃▅▇`, with a space for each missing value."""
    step = (high - low) / (len(_BLOCKS) - 1)
    return "".join(
        " " if value is None else _BLOCKS[round((value - low) / step) if step else 3]
        for value in values
    )
