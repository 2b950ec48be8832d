"""The `harness` command. Its modules import nothing heavy until a command runs."""

import atexit
import gc
import io
import os
import sys
import traceback
from typing import Annotated

import typer

from harness.cli import compare, curate, engagement, explain, judge, online, run, sweep, view
from harness.core.display import say
from harness.core.distribution import VERSION
from harness.core.errors import ExitCode, HarnessError
from harness.core.process import run_as_process

app = typer.Typer(
    help="Did this change to the assistant make conversations better, and how sure are we?",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in (run, compare, explain, view, curate, judge, engagement, sweep, online):
    app.add_typer(module.app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"harness {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command line as the whole of this process."""
    # A command's objects mostly live until it ends, so looking for garbage among them is wasted.
    gc.set_threshold(50_000)
    # NumPy and SciPy each start a thread for every core, which would idle busily for 0.1 s.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # 2 to this power, in CPU cycles
    # Torch's threads wait for each other likewise, which on a busy machine doubles a model's time.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale may lack a transcript's letters
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="replace")
    atexit.register(_skip_the_last_collection)
    run_as_process(run_command)


def _skip_the_last_collection() -> None:
    """Save a few tenths of a second, unless other code relies on that collection.

    It flushes the files that users' classes hold open. Torch brings libraries, such as Triton,
    that list each object still alive at exit as a leak.
    """
    usercode = sys.modules.get("harness.files.usercode")  # too slow to import for `--help`
    if "torch" not in sys.modules and not (usercode and usercode.has_loaded_any()):
        gc.freeze()


def run_command() -> None:
    """Run the command line, and turn every error into a message and an exit code."""
    try:
        app()
    except HarnessError as error:
        say(f"error: {error}")
        sys.exit(error.exit_code)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        say(f"error: {place}{error.strerror or error}")
        sys.exit(ExitCode.BAD_INPUT if error.filename else ExitCode.NO_MEASUREMENT)
    except Exception:  # a fault of the harness's own; Python's 1 would read as a failed gate
        say(traceback.format_exc().rstrip())
        sys.exit(ExitCode.NO_MEASUREMENT)
