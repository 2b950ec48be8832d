"""The turns that people label one at a time, and the sheet that each rater's labels are saved in.

The turns are those of `judge sample`. They come case by case in a random order, so a rater who
stops early has still labelled a random sample, in every arm.
"""

from pathlib import Path

from harness.agreement.labelling import compared_sessions, scale_of
from harness.agreement.rubrics import find_rubric
from harness.agreement.sheets import RATER, TURN_ID, read_labels, write_rows
from harness.core.errors import InputError
from harness.core.hashing import content_hash
from harness.core.messages import Message
from harness.core.rubric import Criterion
from harness.files.values import guarded
from harness.scoring.rubric import remarks_on
from harness.store.locks import locked

Item = tuple[str, str]
"""A turn's id and a criterion's name."""

_CASES = 100


class LabelQueue:
    def __init__(self, run: Path, baseline: Path | None) -> None:
        self.run, self.baseline = run, baseline
        self._sessions = sessions = compared_sessions(run, baseline)
        manifest = sessions.compared.results.manifest
        rubric = find_rubric(run, manifest)
        self.guidance = rubric.guidance if rubric else ""
        described = {each.name: each for each in rubric.criteria} if rubric else {}
        self.criteria = {
            metric.name: described.get(metric.name)
            or Criterion(
                name=metric.name,
                question="The run's rubric was not found, so only its scale is known.",
                anchors=dict.fromkeys(scale_of(metric), ""),
            )
            for metric in sessions.criteria
        }
        drawn = sessions.draw(_CASES, 1, seed=0)
        self._turns = {sessions.turn_id(key): key for key in drawn}
        order = sorted(
            self._turns,
            key=lambda turn: (content_hash((manifest.origin.id, self._turns[turn].case_id)), turn),
        )
        self.items = [(turn, name) for turn in order for name in drawn[self._turns[turn]]]

    @property
    def sheets(self) -> list[Path]:
        return self._sessions.saved_sheets

    def messages(self, item: Item) -> list[list[Message]]:
        """The conversation so far and the turn to rate. As on a sheet, no system prompt shows."""
        [(_, before, reply, _)] = self._sessions.turns([self._turns[item[0]]])
        return [[each for each in part if each["role"] != "system"] for part in (before, reply)]

    def also_shown(self, item: Item) -> str:
        """What else the judge was given for this turn and criterion."""
        key, name = self._turns[item[0]], item[1]
        seen = self._sessions.also_shown({key: [name]})[key].get(name, "")
        return (seen + remarks_on(self.criteria[name])).strip()

    def labels_of(self, rater: str) -> dict[Item, int]:
        path = self._sheet(rater)
        scales = {name: each.scale for name, each in self.criteria.items()}
        labels = read_labels([path], scales) if path.exists() else ()
        return {(each.turn_id, each.metric): each.label for each in labels}

    def save(self, rater: str, item: Item, label: int) -> None:
        """Put a label in the rater's sheet, in place of any that they gave before."""
        if not rater or item not in self.items or label not in self.criteria[item[1]].scale:
            raise InputError("a label needs a rater, a turn of the sample and a score on the scale")
        path = self._sheet(rater)
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked(path.with_suffix(".lock")):
            given = self.labels_of(rater) | {item: label}
            rows = [
                [turn, guarded(rater), *(given.get((turn, name)) for name in self.criteria)]
                for turn in dict.fromkeys(turn for turn, _ in given)
            ]
            write_rows(path, [[TURN_ID, RATER, *map(guarded, self.criteria)], *rows])

    def _sheet(self, rater: str) -> Path:
        return self._sessions.sheet_folder / f"{content_hash(rater.casefold())}.csv"
