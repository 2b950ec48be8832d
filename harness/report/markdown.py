"""A report as a comment on a pull request."""

import re
from collections.abc import Iterable

from harness.analysis.result import Report
from harness.report import arms, comparisons, next_steps, summary
from harness.report.forecast import forecast_view
from harness.report.text import COMMAND, Cell, Listing, Toned, cell_text, figure_columns

_LONGEST_COMMENT = 65_000  # GitHub refuses a longer one
_CUT = "The rest is in report.html."
_MOST_LISTED = 20
_SIGNS = {"good": "✅ ", "bad": "❌ ", "unsure": "⚠️ "}
_MARKUP = re.compile(
    r"""[\\`*<>|~&$#]
    | (?<![^\W_])_ | _(?![^\W_])       # emphasis, which an underscore inside a word is not
    | (?<=\])[(:] | :(?=//) | (?<=www)\.  # links
    | ^[-+](?=\ |-) | ^\[(?=[ x]\]) | (?<=\d)[.)](?=\ )  # lists""",
    re.VERBOSE | re.IGNORECASE,
)


def render_markdown(report: Report) -> str:
    by_turn = comparisons.by_turn if len(report.arms) <= 4 else comparisons.curves
    facts = [f"{name}: {value}" for name, value in arms.provenance(report).items()]
    forecast = forecast_view(report.forecast) if report.forecast else None
    blocks = [
        f"### {_SIGNS.get(summary.tone(report), '')}{_escape(report.headline)}",
        _list(summary.reasons(report)),
        _escape(summary.scope(report)),
        _table(arms.completion(report)),
        *map(_table, comparisons.deltas(report) or [arms.means(report)]),
        _list(summary.findings(report)),
        *map(_table, next_steps.where_it_lost(report)),
        _commands(next_steps.commands(report)),
        _list([*arms.left_out(report, _MOST_LISTED), *report.notes], "#### Notes\n\n"),
        f"{_table(forecast.listing)}\n\n{_list(forecast.sentences)}" if forecast else "",
        _folded("Gate checks", _table(comparisons.gate_checks(report))),
        _folded("By turn", *(_table(by_turn(report, m)) for m in summary.turn_metrics(report))),
        _folded("Slices", _table(comparisons.slices(report, _MOST_LISTED))),
        _folded(
            "Sessions",
            _table(arms.accounting(report)),
            _table(comparisons.turn_accounts(report)),
            _table(arms.exclusions(report, _MOST_LISTED)),
            _table(arms.end_reasons(report)),
            _table(arms.expenses(report)),
            _table(arms.tokens(report)),
        ),
        _folded("Instrument", _table(arms.instrument(report)), _list(facts)),
    ]
    text = ""
    for block in filter(None, blocks):
        if len(text) + len(block) > _LONGEST_COMMENT:
            return f"{text}{_CUT}\n"
        text += f"{block}\n\n"
    return text[:-1]


def _escape(cell: Cell) -> str:
    parts = COMMAND.split(" ".join(cell_text(cell).split()))
    parts[::2] = [_MARKUP.sub(r"\\\g<0>", part) for part in parts[::2]]
    text = "`".join(parts)
    text = text.replace("@", "@\N{WORD JOINER}")  # no backslash stops a mention
    return f"**{text}**" if isinstance(cell, Toned) and cell.tone in ("good", "bad") else text


def _list(sentences: Iterable[str], heading: str = "") -> str:
    items = "\n".join(f"- {_escape(sentence)}" for sentence in sentences)
    return heading + items if items else ""


def _table(listing: Listing) -> str:
    if not listing.rows:
        return ""
    figures = figure_columns(listing.rows)
    rule = ["--:" if index in figures else ":--" for index in range(len(listing.headers))]
    rows = [map(_escape, listing.headers), rule, *(map(_escape, row) for row in listing.rows)]
    lines = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([f"#### {_escape(listing.title)}\n", *lines])


def _commands(commands: Iterable[str]) -> str:
    """A block of code. Each line starts with `harness`, so no name in it can close the fence."""
    lines = "\n".join(commands)
    return f"#### Next\n\n```sh\n{lines}\n```" if lines else ""


def _folded(label: str, *blocks: str) -> str:
    body = "\n\n".join(filter(None, blocks))
    return f"<details><summary>{label}</summary>\n\n{body}\n\n</details>" if body else ""
