"""Blocks as a page: one file that works offline, in light and dark.

A template is the body of a page, named by its path in the package or in `templates/`. It is escaped
automatically, and draws its `blocks` by including `blocks.html`.
"""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from harness.core import wording
from harness.core.redaction import redact
from harness.report import text
from harness.report.blocks import Block, with_content
from harness.store.files import replacing

_HERE = Path(__file__).parent
_FORMATS = (wording.count_of, text.cell_text, text.figure_columns, with_content)


def write_page(
    path: Path, title: str, blocks: Sequence[Block], template: str = "blocks.html", **context: Any
) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        file.writelines(render_page(template, title, blocks=blocks, **context))


def render_page(
    template: str,
    /,
    title: str,
    assets: Sequence[str] = (),
    tabs: Sequence[text.Link] = (),
    **context: Any,
) -> list[str]:
    """Render a page, in parts. `assets` are further styles and scripts, by their package paths.

    The scripts run as one module. Only a page with `tabs`, which is served, may make requests.
    """
    environment = _environment()
    body = environment.get_template(template).render(title=title, **context)
    style = _joined(["report/static/page.css", *assets], ".css")
    scripts = [_joined(["report/static/page.js"], ".js"), _joined(assets, ".js")]
    allowed = [_source_hash(source.encode()) for source in scripts]
    frame = environment.get_template("base.html").render(
        title=title, tabs=tabs, style=style, scripts=scripts, allowed=Markup(" ".join(allowed))
    )
    # The body stays out of the template, which would scan and copy it.
    head, tail = frame.split("<!-- body -->")
    return [redact(head), redact(body), tail]


def as_notebook_cell(blocks: Sequence[Block]) -> str:
    """Render blocks with no frame or style, since the notebook has its own."""
    return redact(_environment().get_template("notebook.html").render(blocks=blocks))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader([_HERE / "templates", _HERE.parent]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if hasattr(value, "__html__") else text.plain(value),
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # most templates are rendered once
    )
    environment.globals |= {function.__name__: function for function in _FORMATS}
    environment.filters["commands"] = _with_commands
    return environment


def _with_commands(sentence: object) -> Markup:
    return Markup(text.COMMAND.sub(r"<code>\1</code>", str(escape(text.plain(sentence)))))


def _joined(names: Sequence[str], suffix: str) -> Markup:
    paths = [_HERE.parent / name for name in names if name.endswith(suffix)]
    return Markup("\n".join(path.read_text(encoding="utf-8") for path in paths))


def _source_hash(source: bytes) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source).digest()).decode()}'"
