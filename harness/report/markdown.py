"""Blocks as a comment on a pull request."""

import re
from collections.abc import Iterable

from harness.report.blocks import (
    Block,
    Commands,
    Facts,
    Folded,
    Headline,
    Listing,
    Notes,
    Section,
    with_content,
)
from harness.report.text import COMMAND, Cell, Toned, cell_text, figure_columns

_LONGEST_COMMENT = 65_000  # GitHub refuses a longer one
_CUT = "The rest is in report.html."
_SIGNS = {"good": "✅ ", "bad": "❌ ", "unsure": "⚠️ "}
_MARKUP = re.compile(
    r"""[\\`*<>|~&$#]
    | (?<![^\W_])_ | _(?![^\W_])       # emphasis, which an underscore inside a word is not
    | (?<=\])[(:] | :(?=//) | (?<=www)\.  # links
    | ^[-+](?=\ |-) | ^\[(?=[ x]\]) | (?<=\d)[.)](?=\ )  # lists""",
    re.VERBOSE | re.IGNORECASE,
)


def as_markdown(blocks: Iterable[Block]) -> str:
    """What is folded comes last, and so is the first to go from a comment that is too long."""
    text = ""
    for block in sorted(with_content(blocks), key=lambda each: isinstance(each, Section | Folded)):
        if len(text) + len(part := _markdown(block)) > _LONGEST_COMMENT:
            return f"{text}{_CUT}\n"
        text += f"{part}\n\n"
    return text[:-1]


def _markdown(block: Block) -> str:
    match block:
        case Headline(text, tone, detail, reasons):
            parts = [f"### {_SIGNS.get(tone, '')}{_escape(text)}", _list(reasons), _escape(detail)]
        case Listing(title=title):
            parts = [title and f"#### {_escape(title)}", _table(block)]
        case Notes(sentences, title):
            parts = [title and f"#### {_escape(title)}", _list(sentences)]
        case Facts(by_name):
            parts = [_list(f"{name}: {value}" for name, value in by_name.items())]
        case Commands(lines):  # each starts with `harness`, so no name in it can close the fence
            parts = ["#### Next", "\n".join(["```sh", *lines, "```"])]
        case Section(title, blocks) | Folded(title, blocks):
            opening = f"<details><summary>{_escape(title)}</summary>"
            parts = [opening, *map(_markdown, blocks), "</details>"]
        case _:
            raise TypeError(f"Markdown cannot show a {type(block).__name__}")
    return "\n\n".join(filter(None, parts))


def _escape(cell: Cell) -> str:
    parts = COMMAND.split(" ".join(cell_text(cell).split()))
    parts[::2] = [_MARKUP.sub(r"\\\g<0>", part) for part in parts[::2]]
    text = "`".join(parts)
    text = text.replace("@", "@\N{WORD JOINER}")  # no backslash stops a mention
    return f"**{text}**" if isinstance(cell, Toned) and cell.tone in ("good", "bad") else text


def _list(sentences: Iterable[str]) -> str:
    return "\n".join(f"- {_escape(sentence)}" for sentence in sentences)


def _table(listing: Listing) -> str:
    figures = figure_columns(listing.rows)
    rule = ["--:" if index in figures else ":--" for index in range(len(listing.headers))]
    rows = [map(_escape, listing.headers), rule, *(map(_escape, row) for row in listing.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
