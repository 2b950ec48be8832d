"""`show`: one case of a run, with every arm's session."""

from collections.abc import Iterator, Sequence

from harness.analysis.result import Report
from harness.core.session import ARM_FAULTS
from harness.explaining.result import ShownCase
from harness.files.opening import StrPath
from harness.report.blocks import (
    Block,
    Notes,
    Verbatim,
)
from harness.report.layouts import render_report
from harness.report.source import open_run
from harness.report.text import Cell, Toned
from harness.report.transcripts import Json, ShownSession, case_data, messages_as_text
from harness.scoring.rule_names import refuse_unknown
from harness.store.sealed import is_sealed
from harness.store.tables import read_cases


def show(
    run: StrPath,
    case: str,
    *,
    baseline: StrPath | None = None,
    baseline_arm: str | None = None,
    arms: Sequence[str] = (),
) -> ShownCase:
    """Read one case with the sessions of these arms, or of all, after any other run's baseline."""
    opened = open_run(run, baseline, baseline_arm)
    own = opened.own_arms
    refuse_unknown(str(run), "case", [case], opened.results.case_hashes)
    refuse_unknown(str(run), "arm", arms, own)
    unwanted = [name for arm, name in own.items() if arms and arm not in arms]
    names = [name for name in opened.compared.origins if name not in unwanted]
    return ShownCase(
        case=next(read_cases(opened.folder, [case])),
        metrics=opened.results.manifest.metrics,
        sessions=list(opened.rows(names, [case]).values()),
        notes=[opened.no_baseline] if opened.no_baseline else [],
    )


def render_case(shown: ShownCase) -> list[Block]:
    sessions = [ShownSession(_name(row), 0, row, shown.metrics) for row in shown.sessions]
    data = case_data(shown.case, None, sessions, [])
    heading: list[Cell] = [Toned(f"Case {data['id']}", "strong"), *(f"  {t}" for t in data["tags"])]
    if data["goal"]:
        heading.append(f"\nThe user wants: {data['goal']}")
    arms = [Verbatim(list(_session(each))) for each in data["arms"]]
    return [Verbatim([heading, *_said(data["history"])]), *arms, Notes(shown.notes)]


def render_played(report: Report, cases: Sequence[str]) -> list[Block]:
    """The cases of a run that played only those."""
    if not (report.run and is_sealed(report.run)):
        return render_report(report, report.run)
    shown = (each for case in dict.fromkeys(cases) for each in render_case(show(report.run, case)))
    return [*shown, report.headline, f"The run is in {report.run}."]


def _name(row: Json) -> str:
    return f"{row['arm']}, repeat {row['repeat']}" if row["repeat"] else f"{row['arm']}"


def _session(session: Json) -> Iterator[list[Cell]]:
    yield [Toned(session["name"], "strong")]
    for number, turn in enumerate(session["turns"]):
        thought = [{"kind": "reasoning", "text": turn["reasoning"]}] if turn["reasoning"] else []
        yield from _said([*turn["messages"][:-1], *thought, *turn["messages"][-1:]])
        for score in turn["scores"]:
            reason = f" ({' '.join(score['reason'].split())})" if score["reason"] else ""
            yield [Toned(f"  turn {number}: {score['metric']} ", "muted"), score["value"], reason]
    yield from _said(session["rest"])
    if session["outcome"][0].text in ARM_FAULTS:
        yield [Toned(f"  turn {len(session['turns'])}: failed, with no reply", "bad")]
    yield [Toned("  ended:", "muted"), *(p for each in session["outcome"] for p in (" ", each))]
    if session["error"]:
        yield from _said([{"kind": "error", "text": session["error"].strip()}])


def _said(messages: Sequence[Json]) -> list[list[Cell]]:
    return [[messages_as_text(messages)]] if messages else []
