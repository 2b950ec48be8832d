"""What a result shows, said once for the terminal, for Markdown and for a page.

    blocks = [
        Headline("The classifier beats reply length.", "good", detail="On 900 replies."),
        Section("Calibration", [SideBySide([chart, Listing(["Bin", "Replies"], rows)])]),
        Notes(card.warnings),
    ]

`terminal.as_text`, `markdown.as_markdown` and `page.write_page` each take such a list. They leave
out whatever is empty, and all text stays text, whatever markup or control codes it holds.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from harness.core.wording import MISSING
from harness.report.charts import Chart
from harness.report.text import Cell, Tone, Toned


class Headline(NamedTuple):
    """An answer in one sentence."""

    text: str
    tone: Tone = "strong"
    detail: str = ""
    reasons: Sequence[str] = ()


class Listing(NamedTuple):
    """A table. Its empty columns are not shown."""

    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    title: str = ""


class Notes(NamedTuple):
    sentences: Sequence[str]
    title: str = ""


class Facts(NamedTuple):
    by_name: Mapping[str, object]


class Tiles(NamedTuple):
    figures: Sequence[Sequence[Cell]]
    """Each has a label, a value and a detail."""


class Commands(NamedTuple):
    """What to run next."""

    lines: Sequence[str]


class Verbatim(NamedTuple):
    """For the terminal, which wraps it itself, so that what is piped or copied keeps its lines."""

    lines: Sequence[Sequence[Cell]]


class Section(NamedTuple):
    """The terminal shows only its blocks, Markdown folds it, and a page links to it at the top."""

    title: str
    blocks: Sequence["Block"]
    caption: str = ""


class Folded(NamedTuple):
    """Detail that a reader can open. The terminal leaves it out, as it does charts."""

    title: str
    blocks: Sequence["Block"]


class SideBySide(NamedTuple):
    blocks: Sequence["Block"]


Container = Section | Folded | SideBySide
Content = Headline | Listing | Notes | Facts | Tiles | Commands | Verbatim | Chart
Block = Container | Content | str | Toned | None
"""Text by itself is a paragraph."""


def with_content(blocks: Iterable[Block]) -> Iterator[Block]:
    """Leave out the blocks and the columns that are empty."""
    for block in blocks:
        match block:
            case Section() | Folded() | SideBySide():
                if inner := list(with_content(block.blocks)):
                    yield block._replace(blocks=inner)
            case Listing():
                if len((listing := without_empty_columns(block)).headers) > 1:
                    yield listing
            case Notes() | Facts() | Tiles() | Commands():
                if block[0]:
                    yield block
            case _ if block:
                yield block


def without_empty_columns(listing: Listing) -> Listing:
    headers, rows, title = listing
    kept = [i for i in range(len(headers)) if any(str(row[i]) not in ("", MISSING) for row in rows)]
    return Listing([headers[i] for i in kept], [[row[i] for i in kept] for row in rows], title)
