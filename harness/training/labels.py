"""Labels from what users did next."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Literal

from harness.core.conversation import Conversation, replies
from harness.core.errors import InputError
from harness.core.frozen import Frozen
from harness.training.examples import LabelUnit

LabelKind = Literal["return", "continued"]
Record = dict[str, Any]


class Labelling(Frozen):
    kind: LabelKind
    hours: float
    exported_at: datetime | None
    conversations: int
    unit: LabelUnit
    """What `positive` and `negative` count. The other counts are of conversations."""
    positive: int = 0
    negative: int = 0
    unresolved: int = 0
    """Their window was still open at the export."""
    without_user_or_time: int = 0
    without_reply: int = 0
    without_duration: int = 0
    """Labelled from one timestamp, which stands for both the start and the end."""
    out: Path | None = None


class Labeller:
    """Reads the logs once for who began a conversation when, and then labels them one by one."""

    def __init__(
        self,
        logs: Iterable[Conversation],
        kind: LabelKind,
        hours: float,
        exported_at: datetime | None,
    ) -> None:
        if not 0 < hours <= 24 * 366:
            raise InputError(f"--hours must be above 0 and within a year, and is {hours:g}")
        self._kind = kind
        self._hours = hours
        self._window = timedelta(hours=hours)
        self._starts: dict[str, list[datetime]] = defaultdict(list)
        latest = None
        for each in logs:
            if each.user_id and each.started_at:
                self._starts[each.user_id].append(each.started_at)
            latest = max(filter(None, (latest, each.ended_at)), default=None)
        for starts in self._starts.values():
            starts.sort()
        self._exported_at = exported_at or latest
        if kind == "return" and not self._starts:
            raise InputError(
                "the return label needs a user id and a time, and no conversation has both: name "
                "them with --column user_id=NAME and --column time=NAME, or use --kind continued"
            )

    def label(self, logs: Iterable[Conversation], keep: Callable[[Record], object]) -> Labelling:
        counts: Counter[str] = Counter()
        for each in logs:
            counts["conversations"] += 1
            if reason := self._left_out(each):
                counts[reason] += 1
                continue
            record = _record(each)
            if self._kind == "return":
                labelled = [record]
                record["label"] = int(self._returned(each))
                counts["without_duration"] += each.started_at == each.ended_at
            else:
                labelled = _label_replies(record["messages"])
            counts.update("positive" if one["label"] else "negative" for one in labelled)
            keep(record)
        unit: LabelUnit = "conversation" if self._kind == "return" else "reply"
        rule = {"kind": self._kind, "hours": self._hours, "exported_at": self._exported_at}
        return Labelling.model_validate({"unit": unit, **rule, **counts})

    def _left_out(self, each: Conversation) -> str | None:
        if self._kind == "return" and not (each.user_id and each.ended_at):
            return "without_user_or_time"
        if not any(replies(each.messages)):
            return "without_reply"
        # Even if the user is back already: keeping only those would raise the rate.
        if each.ended_at and self._exported_at and self._exported_at - each.ended_at < self._window:
            return "unresolved"
        return None

    def _returned(self, each: Conversation) -> bool:
        """Tell whether the user came back. One that began during this one is no return."""
        assert each.user_id and each.started_at and each.ended_at
        starts = self._starts[each.user_id]
        later = max(bisect_right(starts, each.started_at), bisect_left(starts, each.ended_at))
        return later < len(starts) and starts[later] - each.ended_at <= self._window


def _label_replies(messages: list[Any]) -> list[Record]:
    labelled = []
    for span in replies(messages):
        reply = next(messages[i] for i in reversed(span) if messages[i]["role"] == "assistant")
        reply["label"] = int(span.stop < len(messages))
        labelled.append(reply)
    return labelled


def _record(each: Conversation) -> Record:
    """Make the record to write, with the plain fields, which an evaluation can slice by."""
    fields = {
        name: value
        for name, value in each.metadata.items()
        if isinstance(value, str | int | float) and name != "label"
    }
    known = {"user_id": each.user_id, "started_at": each.started_at, "ended_at": each.ended_at}
    messages = [dict(one) for one in each.messages]
    return fields | {"id": each.id, **{k: v for k, v in known.items() if v}, "messages": messages}
