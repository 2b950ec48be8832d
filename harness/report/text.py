"""Lines and tables, the same in the terminal, in Markdown and on a page.

    Group(
        line(Toned("pass", "good"), f": {arm} completed {share(34, 40)}"),
        table(["Arm", "Delta"], [[arm, estimate(0.21, (0.1, 0.32), signed=True)]], title="Quality"),
    )

Text that goes through `line` or `table` stays text, whatever markup or control codes it holds.
The same headers and rows make a page's table: see `harness.report.page`.
The formats that fill the cells are in `harness.core.wording`.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from harness.core.redaction import redact
from harness.core.wording import MISSING

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.table import Table
    from rich.text import Text

Tone = Literal["good", "bad", "unsure", "muted", "strong"]

_WIDTH, _SHORT = 80, 11
_BLOCKS = "▁▂▃▄▅▆▇█"
_STYLES = {
    "good": "bold green",
    "bad": "bold red",
    "unsure": "bold yellow",
    "muted": "dim",
    "strong": "bold",
}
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


Cell = str | int | Toned


class Listing(NamedTuple):
    """A table's content, for every medium: `table(*listing)`, or `ui.table(*listing)` on a page."""

    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    title: str = ""

    def without_empty_columns(self) -> "Listing":
        kept = [
            index
            for index in range(len(self.headers))
            if any(str(row[index]) not in ("", MISSING) for row in self.rows)
        ]
        rows = [[row[index] for index in kept] for row in self.rows]
        return Listing([self.headers[index] for index in kept], rows, self.title)


def plain(text: object) -> str:
    r"""The text with each control code spelt out, as `\x1b`."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text).replace("\r\n", "\n"))


def cell_text(cell: Cell) -> str:
    return f"{cell:,}" if isinstance(cell, int) else plain(cell)


def figure_columns(rows: Iterable[Sequence[Cell]]) -> set[int]:
    """The columns that hold only figures, and so align on the right. The first holds names."""
    columns = enumerate(zip(*rows, strict=True))
    return {i for i, cells in columns if i and all(_FIGURE.match(cell_text(c)) for c in cells)}


def line(*parts: Cell) -> "Text":
    from rich.text import Text  # a page needs no Rich

    styled = [(cell_text(p), _STYLES[p.tone] if isinstance(p, Toned) else "") for p in parts]
    return Text.assemble(*styled, no_wrap=False)


def as_text(whole: "RenderableType", *, styled: bool = False) -> str:
    """Lay it out for the terminal's width, without secrets. A path is never broken or cut."""
    from rich.console import Console, Group
    from rich.text import Text

    def parts(each: "RenderableType") -> Iterator["RenderableType"]:
        if isinstance(each, Group):
            yield from (part for inner in each.renderables for part in parts(inner))
        else:
            yield Text(each) if isinstance(each, str) else each

    # Without markup, `[bold]` in a name or a transcript stays text.
    console = Console(
        markup=False,
        emoji=False,
        highlight=False,
        force_jupyter=False,
        color_system="auto" if styled else None,
    )
    with console.capture() as printed:
        for part in parts(whole):
            words = str(part).split() if isinstance(part, Text) else []
            if isinstance(part, Text) and any(len(word) > console.width for word in words):
                part.overflow = "ignore"
            console.print(Group(part), crop=False)
    return redact(printed.get()).removesuffix("\n")


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]], title: str = "") -> "Table":
    """A compact table for the terminal, which folds a long cell and never cuts it."""
    from rich import box
    from rich.table import Table

    rows = list(rows)
    figures = figure_columns(rows)
    widths = _whole_widths(headers, rows, figures)
    result = Table(
        title=line(Toned(title, "strong")) if title else None,
        title_justify="left",
        min_width=min(len(title), _WIDTH),
        header_style="dim",
        border_style="dim",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    for index, header in enumerate(headers):
        justify: Literal["left", "right"] = "right" if index in figures else "left"
        width = widths.get(index)
        result.add_column(
            line(header), justify=justify, overflow="fold", width=width, no_wrap=bool(width)
        )
    for row in rows:
        result.add_row(*(_fitted(cell, widths.get(index)) for index, cell in enumerate(row)))
    return result


def _fitted(cell: Cell, width: int | None) -> "Text":
    text = line(cell)
    if width and len(text) > width:
        text.plain = text.plain.replace(" [", "\n[")
    return text


def _whole_widths(
    headers: Sequence[str], rows: Sequence[Sequence[Cell]], figures: set[int]
) -> dict[int, int]:
    """In a tight table, the widths that keep figures on one line while names and headers wrap."""
    cells = [max(len(cell_text(cell)) for cell in column) for column in zip(*rows, strict=True)]
    gaps = 2 * (len(headers) - 1)
    if sum(map(max, cells, map(len, headers))) + gaps <= _WIDTH:
        return {}
    words = [min(max(map(len, header.split()), default=0), _SHORT) for header in headers]
    least = [
        max(words[index], width if index in figures else min(width, _SHORT))
        for index, width in enumerate(cells)
    ]
    if sum(least) + gaps > _WIDTH:  # each interval goes on a line of its own
        for index in figures:
            parts = (part for row in rows for part in cell_text(row[index]).split(" ["))
            least[index] = max(words[index], min(max(map(len, parts)) + 1, cells[index]))
    if sum(least) + gaps > _WIDTH:
        return {}
    return {i: width for i, width in enumerate(least) if i in figures or cells[i] <= _SHORT}


def sparkline(values: Iterable[float | None], low: float, high: float) -> str:
    """`▂▃▅▇`, with a space for each missing value."""
    step = (high - low) / (len(_BLOCKS) - 1)
    return "".join(
        " " if value is None else _BLOCKS[round((value - low) / step) if step else 3]
        for value in values
    )
