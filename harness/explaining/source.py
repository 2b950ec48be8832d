"""A sealed run, opened beside the baseline that its report has or that the user names."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

from harness.analysis.compared_arms import ComparedArms
from harness.analysis.pinned import against_pin
from harness.analysis.stored import read_report
from harness.core.errors import HarnessError
from harness.core.session import EndReason, Score, ScoredSession, Session, SessionKey, Turn
from harness.files.opening import StrPath
from harness.report.transcripts import Json, read_session_rows
from harness.store.pins import read_pins
from harness.store.results import Results, read_run
from harness.store.sealed import store_of

T = TypeVar("T")


@dataclass(frozen=True)
class OpenedRun:
    folder: Path
    results: Results
    """The run's own, with any cases that the baseline lacks."""
    compared: ComparedArms
    baseline: Path | None = None
    """The other run, if there is one."""
    no_baseline: str | None = None
    """Why the pinned run that the report has cannot be had now."""

    @property
    def own_arms(self) -> dict[str, str]:
        """By its name in the run, each arm's name in the comparison."""
        last = len(self.compared.runs) - 1
        return {arm: name for name, (run, arm) in self.compared.origins.items() if run == last}

    def rows(self, arms: Iterable[str], case_ids: Collection[str]) -> dict[SessionKey, Json]:
        """Read sessions as they are stored, under the arms' names in the comparison."""
        again = self.compared.played_again
        later = dict.fromkeys([*again.added, *again.changed], again.run) if again else {}
        wanted: dict[Path, dict[SessionKey, SessionKey]] = defaultdict(dict)
        for name in arms:
            run, arm = self.compared.origins[name]
            source, folders = self.compared.runs[run], dict.fromkeys(case_ids, self.folder)
            if self.baseline and run == 0:
                shared = folders.keys() & source.case_hashes.keys()
                folders = {case: later.get(case, self.baseline) for case in sorted(shared)}
            for case, folder in folders.items():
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


def open_run(run: StrPath, baseline: StrPath | None = None) -> OpenedRun:
    folder = Path(run)
    results = read_run(folder)
    if baseline is not None:
        compared = ComparedArms.across(read_run(Path(baseline)), results, common=True)
        return OpenedRun(folder, results, compared, Path(baseline))
    report = read_report(folder, results.manifest)
    if len(report.runs) == 1:
        return OpenedRun(folder, results, ComparedArms.of(results))
    # The pin of that night, which a later one may have replaced since.
    pinned = report.runs[0].id, report.arms[report.baseline].name_in_run
    why = "the store no longer lists it"
    try:
        for pin in read_pins(store_of(folder, results.manifest)):
            if (pin.run_id, pin.arm) == pinned:
                return OpenedRun(folder, results, against_pin(pin, results), pin.run)
    except HarnessError as error:
        why = str(error)
    lack = f"The pinned run {pinned[0]} is left out ({why}). --baseline names where it is now."
    return OpenedRun(folder, results, ComparedArms.of(results), no_baseline=lack)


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
