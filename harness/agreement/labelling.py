"""The sessions whose turns people label, and the random draw of those turns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from harness.analysis.compared_arms import ComparedArms
from harness.analysis.grid import Grid, Rows
from harness.analysis.human_labels import TURN_KEY, labelled_arm
from harness.analysis.pairs import ArmPair, pair
from harness.core.errors import InputError
from harness.core.hashing import content_hash
from harness.core.instrument import Metric
from harness.core.messages import Message, reply_text
from harness.core.session import ScoredSession, SessionKey
from harness.files.opening import StrPath
from harness.report.source import SessionTexts, open_run
from harness.scoring.material import Materials
from harness.stats.distributions import Floats, Ints
from harness.store.results import read_run
from harness.store.sealed import store_of
from harness.store.tables import read_cases

_LONGEST_QUOTE = 300


class TurnKey(NamedTuple):
    arm: str
    case_id: str
    repeat: int
    turn: int


class StoredTurn(NamedTuple):
    key: TurnKey
    before: list[Message]
    reply: list[Message]
    stored: ScoredSession


def scale_of(metric: Metric) -> range:
    return range(int(metric.low), int(metric.high) + 1)


class ComparedSessions(SessionTexts):
    """Sessions whose turns people label."""

    @property
    def criteria(self) -> list[Metric]:
        return [each for each in self.compared.results.manifest.metrics if each.is_criterion]

    def judged_criteria(self) -> list[Metric]:
        if not self.criteria:
            run = self.folders[-1]
            raise InputError(f"no judge has scored {run}: score it first with `harness rescore`")
        return self.criteria

    @cached_property
    def turns_by_id(self) -> dict[str, TurnKey]:
        turns = map(TurnKey._make, self.compared.results.turns.select(TURN_KEY).iter_rows())
        return {self.turn_id(key): key for key in turns}

    @cached_property
    def system_prompts(self) -> dict[str, str | None]:
        runs, origins = self.compared.runs, self.compared.origins.items()
        return {name: runs[run].manifest.system_prompts.get(arm) for name, (run, arm) in origins}

    @property
    def sheet_folder(self) -> Path:
        """Where the store keeps the viewer's sheets, which serve under any judge."""
        manifest = self.compared.results.manifest
        origins = [each.manifest.origin.id for each in self.compared.runs]
        name = content_hash(
            (origins, manifest.instrument.suite.hash, manifest.instrument.hashes.get("rubric"))
        )
        return store_of(self.folders[-1], manifest) / "sheets" / name

    @property
    def saved_sheets(self) -> list[Path]:
        return sorted(self.sheet_folder.glob("*.csv"))

    def draw(self, cases: int, turns: int, seed: int) -> dict[TurnKey, list[str]]:
        """Draw turns, each with the criteria to rate it on.

        A criterion that only some turns have is drawn among those. They are no random sample for
        the others, which share one draw.
        """
        results, pairs = self.compared.results, self.compared.pairs
        grid, final = Grid(results), results.manifest.analysis.turns == "final"
        draws: dict[str, list[TurnKey]] = {}
        drawn: dict[TurnKey, list[str]] = {}
        for metric in self.judged_criteria():
            own = metric.name if metric.conditional or metric.scope == "session" else ""
            if own not in draws:
                draws[own] = draw_turns(grid, pairs, metric.name, cases, turns, seed, final=final)
            for key in draws[own]:
                drawn.setdefault(key, []).append(metric.name)
        return drawn

    def also_shown(self, drawn: Mapping[TurnKey, Sequence[str]]) -> dict[TurnKey, dict[str, str]]:
        """By turn and criterion, what the judge saw beside the transcript, if anything."""
        rubric = self.compared.results.manifest.rubric
        seeing = [each for each in rubric.criteria if each.sees] if rubric else []
        shown: dict[TurnKey, dict[str, str]] = {key: {} for key in drawn}
        if not seeing:
            return shown
        ids = {key.case_id for key in drawn}
        cases = {case.id: case for folder in self.folders for case in read_cases(folder, ids)}
        for key, _, _, stored in self.turns(drawn):
            materials = Materials(cases[key.case_id], stored.session, self.system_prompts)
            for each in (each for each in seeing if each.name in drawn[key]):
                shown[key][each.name] = materials.shown_to(each, key.turn) or ""
        return shown

    def turn_id(self, key: TurnKey) -> str:
        """Make an id that gives nothing away, needs no key file, and survives a rescore."""
        run = self.compared.origins[key.arm].run
        arm = labelled_arm(self.compared, key.arm, key.case_id)
        return f"t{content_hash((self.compared.runs[run].manifest.origin.id, arm, *key[1:]))}"

    def turns(self, keys: Iterable[TurnKey]) -> Iterator[StoredTurn]:
        wanted = list(keys)
        arms, cases = {key.arm for key in wanted}, {key.case_id for key in wanted}
        found = {each.session.key: each for each in self.sessions(arms, cases)}
        for key in wanted:
            stored = found[SessionKey(*key[:3])]
            messages, turn = stored.session.messages, stored.session.turns[key.turn]
            yield StoredTurn(key, messages[: turn.start], messages[turn.start : turn.end], stored)

    def quotes(self, keys: Iterable[TurnKey], metric: str) -> dict[TurnKey, dict[str, Any]]:
        """Read the fields of a `QuotedTurn` for each key."""
        quotes = {}
        for key, before, reply, stored in self.turns(keys):
            reasons = (s.reason for s in stored.scores if (s.turn, s.metric) == (key.turn, metric))
            quotes[key] = key._asdict() | {
                "user": _shortened(before[-1]["content"]),
                "reply": _shortened(reply_text(reply)),
                "reason": next(reasons, None),
            }
        return quotes


def compared_sessions(run: StrPath, baseline: StrPath | None) -> ComparedSessions:
    if baseline is None:
        return ComparedSessions(ComparedArms.of(read_run(Path(run))), [Path(run)])
    opened = open_run(run, baseline)
    return ComparedSessions(opened.compared, opened.folders)


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}…"


def draw_turns(
    grid: Grid,
    pairs: Sequence[ArmPair],
    metric: str,
    cases: int,
    turns: int,
    seed: int,
    *,
    final: bool = False,
) -> list[TurnKey]:
    """Draw cases, and of each a repeat and turns that both arms of a pair reached.

    No score has a part in it, which is what makes the corrected delta unbiased.
    """
    rng = np.random.default_rng(seed)
    unit_lots, case_lots = rng.random(grid.units), rng.random(len(grid.case_ids))
    slot_lots, cell_lots = rng.random(len(grid.session_case)), rng.random(len(grid.turn_session))
    rows = {arms: pair(grid, *arms, metric, final=final).rows for arms in pairs}
    rows = {arms: each for arms, each in rows.items() if len(each)}
    if not rows:  # one arm, or imported ones that each have cases of their own
        rows = {(arm, arm): grid.rows(arm, metric)[0] for arm in grid.arms}
    offered = np.unique(np.concatenate([each.cases.keys for each in rows.values()]))
    # A delta weighs units alike, so each gives one case before any gives a second.
    rounds = _places_within(grid.case_unit[offered], case_lots[offered])
    chosen = offered[np.lexsort((unit_lots[grid.case_unit[offered]], rounds))[:cases]]
    keys = set()
    for arms, each in rows.items():
        for arm in arms:
            place = grid.arms.index(arm)
            for slot, turn in _turns(each, place, chosen, slot_lots, cell_lots, turns):
                case_id = grid.case_ids[grid.session_case[slot]]
                keys.add(TurnKey(arm, case_id, int(grid.session_repeat[slot]), turn))
    return sorted(keys)


def _turns(
    rows: Rows, arm: int, cases: Ints, slot_lots: Floats, cell_lots: Floats, turns: int
) -> list[tuple[int, int]]:
    """An arm's sessions and turns. A whole session is rated at its last, unless the arm failed."""
    grid = rows.grid
    slots = rows.sessions.keys[np.isin(grid.session_case[rows.sessions.keys], cases)]
    slots = slots[_places_within(grid.session_case[slots], slot_lots[slots]) == 0]
    lengths = grid.length[arm].tolist()
    if rows.per_session:
        return [(slot, lengths[slot] - 1) for slot in slots.tolist() if not grid.failed[arm, slot]]
    cells = rows.index[np.isin(grid.turn_session[rows.index], slots)]
    cells = cells[_places_within(grid.turn_session[cells], cell_lots[cells]) < turns]
    drawn = zip(grid.turn_session[cells].tolist(), grid.turn_number[cells].tolist(), strict=True)
    return [(slot, turn) for slot, turn in drawn if turn < lengths[slot]]


def _places_within(groups: Ints, lots: Floats) -> Ints:
    """Each item's place among those of its group, from 0, by its lot."""
    order = np.lexsort((lots, groups))
    places = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return places[np.argsort(order)]
