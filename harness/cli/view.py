"""`harness view`: the local web app."""

import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import harness
from harness.cli.shared import Json
from harness.core.display import say

app = typer.Typer()


@app.command()
def view(
    path: Annotated[Path, typer.Argument(metavar="[STORE or RUN]")] = Path("runs"),
    case: Annotated[
        str | None, typer.Option(metavar="ID", help="Open this case of the run.")
    ] = None,
    port: Annotated[
        int, typer.Option(help="The port, if not any free one.", show_default=False)
    ] = 0,
    as_json: Json = False,
) -> None:
    """Browse, search and label runs in a browser, until Ctrl-C."""
    with harness.view(path, case=case, port=port) as viewer, suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        say("Open this address, and keep it to yourself. Ctrl-C stops the viewer.")
        # Not through `show`, which would break a long address across lines.
        print(viewer.model_dump_json() if as_json else viewer.url, flush=True)
        while True:
            time.sleep(0.2)  # under Polars, a wait with no limit never sees Ctrl-C
