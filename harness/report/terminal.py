"""Blocks in the terminal, at 80 columns or more."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from rich import box
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from harness.core.redaction import redact
from harness.report.blocks import (
    Block,
    Commands,
    Facts,
    Headline,
    Listing,
    Notes,
    Section,
    SideBySide,
    Tiles,
    Verbatim,
    with_content,
)
from harness.report.text import Cell, Toned, cell_text, figure_columns

_WIDTH, _SHORT = 80, 11
_STYLES = {
    "good": "bold green",
    "bad": "bold red",
    "unsure": "bold yellow",
    "muted": "dim",
    "strong": "bold",
}


def as_text(blocks: Iterable[Block], *, styled: bool = False) -> str:
    """Lay blocks out for the terminal's width, with an empty line between two, and no secrets."""
    console = Console(force_jupyter=False, color_system="auto" if styled else None)
    printed = []
    for block in _flattened(with_content(blocks)):
        with console.capture() as capture:
            for part in _parts(block):
                words = part.plain.split() if isinstance(part, Text) else []
                if isinstance(part, Text) and any(len(word) > console.width for word in words):
                    part.overflow = "ignore"  # a path is never broken or cut
                console.print(Group(part), crop=False)
        printed.append(capture.get())
    return redact("\n".join(filter(None, printed))).removesuffix("\n")


def _flattened(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        yield from _flattened(block.blocks) if isinstance(block, Section | SideBySide) else [block]


def _parts(block: Block) -> Iterator[Text | Table]:
    match block:
        case Headline(text, tone, detail, reasons):
            yield _line(Toned(text, tone))
            yield from _parts(Notes(reasons))
            yield from _parts(Toned(detail, "muted"))
        case Listing():
            yield _table(*block)
        case Notes(sentences, title):
            yield from _parts(Toned(title, "strong"))
            yield _bullets(sentences)
        case Facts(by_name):
            yield from (_line(Toned(f"{name}: {each}", "muted")) for name, each in by_name.items())
        case Tiles(figures):
            for label, value, remark in figures:
                yield _line(f"{label}: ", Toned(str(value), "strong"), f" ({remark})")
        case Commands(lines):
            yield from _parts(Verbatim([[Toned("Next", "strong")], *(["  ", x] for x in lines)]))
        case Verbatim(lines):
            yield from (Text.assemble(_line(*x), no_wrap=True, overflow="ignore") for x in lines)
        case str() | Toned() if str(block):
            yield _line(block)


def _line(*cells: Cell) -> Text:
    styled = [(cell_text(c), _STYLES[c.tone] if isinstance(c, Toned) else "") for c in cells]
    return Text.assemble(*styled, no_wrap=False)


def _bullets(sentences: Iterable[str]) -> Table:
    """A list with a hanging indent."""
    grid = Table.grid(padding=(0, 1))
    grid.add_column()
    grid.add_column(overflow="fold")
    for sentence in sentences:
        grid.add_row(_line(Toned("•", "muted")), _line(sentence))
    return grid


def _table(headers: Sequence[str], rows: Sequence[Sequence[Cell]], title: str) -> Table:
    """A compact table, which folds a long cell and never cuts it."""
    figures = figure_columns(rows)
    widths = _whole_widths(headers, rows, figures)
    result = Table(
        title=_line(Toned(title, "strong")) if title else None,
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
            _line(header), justify=justify, overflow="fold", width=width, no_wrap=bool(width)
        )
    for row in rows:
        result.add_row(*(_fitted(cell, widths.get(index)) for index, cell in enumerate(row)))
    return result


def _fitted(cell: Cell, width: int | None) -> Text:
    text = _line(cell)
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
