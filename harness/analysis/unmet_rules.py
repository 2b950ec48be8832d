"""Finds rules that met no value in any session, and so measured nothing."""

from collections.abc import Iterator, Sequence

import polars as pl

from harness.core.rule_targets import TOOL_USES_READ, Missed, RuleTargets, Target
from harness.scoring.rule_names import HOW_TO_PROMISE, nearest
from harness.store.results import Results

_MOST_SHOWN = 5
_ROLES = {
    "goal": ("completion", "the goal"),
    "constraint": ("adherence", "a constraint"),
    "condition": ("The script", "an `unless`"),
    "function": ("A Python rule or check", "the function"),
}


def unmet_rules(runs: Sequence[Results]) -> Iterator[str]:
    """A sentence for each name that a rule looked for, and that no session of these runs had."""
    # Any session shows a name to be right, even one of an arm or case that is not compared.
    found = {target for run in runs for each, _ in _stored(_whole(run)) for target in each.found}
    are_read = TOOL_USES_READ in found or any(run.scores["read_tool_uses"].any() for run in runs)
    missed: dict[tuple[Target, str], tuple[Missed, str]] = {}
    for run in runs:
        if run.manifest.kind in ("noise", "partial") or run.manifest.sample:
            continue  # these hold only a part of the sessions that a verdict rests on
        for targets, case_id in _stored(run.sessions):
            for each in (each for each in targets.missed if are_read or each.role != "function"):
                key = each.target, each.role
                if key not in missed or (each.instead and not missed[key][0].instead):
                    missed[key] = each, case_id
    unmet = [(each, case_id) for each, case_id in missed.values() if each.target not in found]
    mistyped = {("call", each.target.name) for each, _ in unmet if each.target.kind == "tool"}
    unmet = [(each, case_id) for each, case_id in unmet if each.target[:2] not in mistyped]
    for each, case_id in unmet[:_MOST_SHOWN]:
        metric, rule = _ROLES[each.role]
        yield f"{metric} is invalid: {rule} of case {case_id} {_explain(each, found)}"
    if len(unmet) > _MOST_SHOWN:
        yield f"{len(unmet) - _MOST_SHOWN:,} more names in rules met no value."


def _whole(run: Results) -> pl.DataFrame:
    return run.sessions if run.sessions_before_slicing is None else run.sessions_before_slicing


def _stored(sessions: pl.DataFrame) -> Iterator[tuple[RuleTargets, str]]:
    """Each distinct record of these sessions, with the first case that has it."""
    records = sessions.select("rule_targets", "case_id").drop_nulls()
    for text, case_id in records.unique("rule_targets", keep="first", maintain_order=True).rows():
        yield RuleTargets.from_json(text), case_id


def _explain(missed: Missed, found: set[Target]) -> str:
    kind, name, detail = missed.target
    if kind == "call":
        return (
            f"names the tool `{name}`, and in no session did {missed.instead} show a call to it, "
            "so such calls may be hidden. If it is one of the config's `tools`, give the agent a "
            "`tools` parameter. If the agent runs it itself, mark the function with "
            f"`@harness.tool`. {HOW_TO_PROMISE}"
        )
    if kind in ("own call", "any call"):
        need = "reads `tool_uses`" if kind == "any call" else "rests on the agents' own calls"
        return (
            f"{need}, and in no session did {missed.instead} show a call that it "
            "ran by itself, so its calls may be hidden. Mark its tools with `@harness.tool`, or "
            'have it return its calls, and `{"content": text, "tool_calls": []}` if it made none.'
        )
    instead = f" ({missed.instead})" if missed.instead else ""
    if kind == "path" and detail:
        return (
            f"has `state: {name}`, where no {detail} was written in any session{instead}. "
            "Compare it with a value of the kind that the tools write."
        )
    if kind == "path":
        return (
            f"has `state: {name}`, where no value was found in any session{instead}. "
            "If the path is right, give it a starting value, or null, in the case's `state`."
        )
    close = nearest(
        name, (each.name for each in found if (each.kind, each.detail) == (kind, detail))
    )
    instead = f" (the nearest is `{close}`)" if close else ""
    what = f"the tool `{name}`" if kind == "tool" else f"the argument `{name}` of {detail}"
    return f"names {what}, which no call in any session had{instead}. {HOW_TO_PROMISE}"
