"""A sealed run, opened beside the baseline that its report has or that the user names.

The viewer, `show`, `explain`, `export` and labelling all find the baseline's sessions here.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

from harness.analysis.compared_arms import ComparedArms
from harness.analysis.stored import as_reported, read_report
from harness.core.errors import HarnessError, InputError
from harness.core.session import EndReason, Score, ScoredSession, Session, SessionKey, Turn
from harness.files.opening import StrPath
from harness.report.transcripts import Json, read_session_rows
from harness.store.results import Results, read_run
from harness.store.sealed import read_manifest, store_of

T = TypeVar("T")


@dataclass(frozen=True)
class SessionTexts:
    """The compared arms, and for each of their runs the folder that holds its sessions' text."""

    compared: ComparedArms
    folders: Sequence[Path]

    def rows(self, arms: Iterable[str], case_ids: Collection[str]) -> dict[SessionKey, Json]:
        """Read sessions as they are stored, under the arms' names in the comparison."""
        wanted: dict[Path, dict[SessionKey, SessionKey]] = defaultdict(dict)
        for name in arms:
            run, arm = self.compared.origins[name]
            source, cases = self.compared.runs[run], case_ids
            if run < len(self.folders) - 1:  # the other run may hold another version of a case
                cases = sorted(source.case_hashes.keys() & case_ids)
            for case in cases:
                folder = self.compared.later_run(name, case) or self.folders[run]
                for repeat in range(source.manifest.repeats):
                    wanted[folder][SessionKey(arm, case, repeat)] = SessionKey(name, case, repeat)
        return {
            keys[key]: row | {"arm": keys[key].arm}
            for folder, keys in wanted.items()
            for key, row in read_session_rows(folder, keys).items()
        }

    def sessions(self, arms: Iterable[str], case_ids: Collection[str]) -> list[ScoredSession]:
        """Read sessions whose secrets stay concealed, since their text is passed on."""
        return [_session(row) for row in self.rows(arms, case_ids).values()]


@dataclass(frozen=True)
class OpenedRun(SessionTexts):
    results: Results
    """The run's own, with any cases that the baseline lacks."""
    no_baseline: str | None = None
    """What the report has of the pinned arm that cannot be had now."""

    @property
    def folder(self) -> Path:
        return self.folders[-1]

    @property
    def own_arms(self) -> dict[str, str]:
        """By its name in the run, each arm's name in the comparison."""
        last = len(self.compared.runs) - 1
        return {arm: name for name, (run, arm) in self.compared.origins.items() if run == last}


def open_run(
    run: StrPath, baseline: StrPath | None = None, baseline_arm: str | None = None
) -> OpenedRun:
    """A `baseline` that is the report's pinned run serves as it did in the report."""
    if baseline_arm and baseline is None:
        raise InputError("--baseline-arm is an arm of another run: name that with --baseline")
    folder, given = Path(run), None if baseline is None else Path(baseline)
    results = read_run(folder)
    report = read_report(folder, results.manifest)
    pinned = len(report.runs) > 1 and (
        (given is None or read_manifest(given).id == report.runs[0].id)
        and baseline_arm in (None, report.arms[report.baseline].name_in_run)
    )
    lack = None
    if pinned:
        baseline_arm = report.arms[report.baseline].name_in_run
        try:
            compared, found = as_reported(
                report, results, store_of(folder, results.manifest), given
            )
            if report.played_again and not compared.played_again:
                gone = report.played_again.run
                lack = f"The new cases have no baseline here, since {gone} is lost."
            return OpenedRun(compared, [found, folder], results, lack)
        except HarnessError as error:
            lack = f"The pinned run {report.runs[0].id} is left out ({error}). "
            lack += "--baseline names where it is now."
    if given is None:
        return OpenedRun(ComparedArms.of(results), [folder], results, lack)
    compared = ComparedArms.across(read_run(given, baseline_arm), results, common=True)
    return OpenedRun(compared, [given, folder], results)


def _session(row: Json) -> ScoredSession:
    parts = {
        "messages": [{k: v for k, v in each.items() if v is not None} for each in row["messages"]],
        "turns": [_from_row(Turn, each) for each in row["turns"]],
        "end_reason": EndReason(row["end_reason"]),
    }
    scores = [_from_row(Score, each) for each in row["scores"]]
    return ScoredSession(_from_row(Session, row | parts), scores)


def _from_row(kind: type[T], row: dict[str, Any]) -> T:
    return kind(**{each.name: row[each.name] for each in fields(kind) if each.name in row})  # type: ignore[arg-type]
