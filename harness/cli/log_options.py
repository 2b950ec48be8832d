"""The options of every command that takes logs, as in:

@app.command(cls=ReadsLogs)
def command(logs: Logs, column: Column = None, dry_run: DryRun = False) -> None:
    harness.function(logs, columns=column_mapping(column))
"""

from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

import harness
from harness.cli.shared import show

if TYPE_CHECKING:
    from harness.runner.spending import Spending

Logs = Annotated[
    str,
    typer.Argument(
        metavar="LOGS", help="A file or folder of conversations, a saved data set or a Hub id."
    ),
]
Column = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="FIELD=NAME",
        help="The log's own name or dotted path for a field; may be repeated. Fields: id, "
        "messages, system, role, content, user, assistant, order, message_id, parent, time, "
        "end_time, user_id, arm, task, trial, completed. For a speaker: role.user=NAME, "
        "role.assistant, role.system, role.tool or role.ignored.",
    ),
]
SkipUnreadable = Annotated[
    bool,
    typer.Option("--skip-unreadable", help="List the records that cannot be read, and go on."),
]
DryRun = Annotated[
    bool,
    typer.Option("--dry-run", help="Only show how the logs are read, and count any model calls."),
]


class ReadsLogs(TyperCommand):
    """With `--dry-run` it shows the logs in place of running, and so needs no other option."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--dry-run" in args:
            for parameter in self.params:
                parameter.required &= not isinstance(parameter, TyperOption)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        given = ctx.params
        if not given["dry_run"]:
            return super().invoke(ctx)
        preview = harness.preview_logs(
            given.get("logs") or given["data"],
            columns=column_mapping(given["column"]),
            skip_unreadable=given.get("skip_unreadable", False),
        )
        if spending := _spending(given):
            preview = preview.model_copy(update={"calls": spending.model_dump()})
        calls = "\n".join(spending.describe()) if spending else None
        return show(preview, lambda: [str(preview), calls], given["as_json"])


def _spending(given: dict[str, Any]) -> "Spending | None":
    """Count the calls of `curate` or `fidelity`, if it was given the options that decide them."""
    if given.get("config") and given.get("top_k"):
        names = ("cutoff", "order", "seed", "skip_unreadable", "fresh")
        options = {name: given[name] for name in names}
        options["columns"] = column_mapping(given["column"])
        return harness.dry_curate(given["logs"], given["config"], given["top_k"], **options)
    if given.get("config") and given.get("sample"):
        return harness.dry_fidelity(given["config"], sample=given["sample"])
    return None


def column_mapping(options: list[str] | None) -> dict[str, str]:
    pairs = [option.partition("=") for option in options or ()]
    if not all(field.strip() and name.strip() for field, _, name in pairs):
        raise typer.BadParameter("expected FIELD=NAME, such as id=session", param_hint="--column")
    mapping: dict[str, str] = {}
    for field, _, name in pairs:
        is_another_speaker = field in mapping and field.lower().startswith("role.")
        mapping[field] = f"{mapping[field]},{name}" if is_another_speaker else name
    return mapping
