"""From all the logged conversations to the pool that the judge rates.

Text waits in a temporary file, so memory holds under a kilobyte for each conversation. Nothing
depends on the order of the log: every choice among equals goes by a hash of the content.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from harness.core.config.curate import CurateSpec
from harness.core.conversation import Conversation, user_turns
from harness.core.hashing import content_hash, derive_seed
from harness.core.messages import Message
from harness.curate import similarity
from harness.curate.masking import Masker, for_models, is_personal_id
from harness.files.values import key
from harness.logs.fields import SliceFields, short_label
from harness.store.spool import Spool

_SHORT_TURNS = 3
_UNKNOWN = "unknown"
LENGTHS = {1: "0-1 turns", 3: "2-3 turns", 6: "4-6 turns", 10: "7-10 turns"}
LONGEST = "11+ turns"

_USE_CASES = ("use_case", "task", "category", "topic", "intent", "domain")
_BYTES_TO_TELL_A_LANGUAGE = 30
_CHARACTERS_READ = 160


class Traits(NamedTuple):
    """What the spread of a set of conversations is measured in."""

    language: str
    use_case: str
    length: str


_shared = lru_cache(4096)(Traits)  # one object for all the conversations that have the same


class Candidate(NamedTuple):
    """A conversation as models and the suite may see it."""

    id: str
    messages: list[Message]
    tags: dict[str, str]


@dataclass(slots=True)
class PoolEntry:
    id: str
    content: str
    """A hash of what was said."""
    record: str
    """A hash of all that a case could take from it."""
    user: str | None
    turns: int
    traits: Traits
    signature: bytes
    stems: bytes
    histories: bytes
    offset: int


class Pool:
    def __init__(self, conversations: Iterable[Conversation], spec: CurateSpec, seed: int) -> None:
        self._spec, self._seed = spec, seed
        self._spool: Spool[tuple[list[Message], dict[str, str]]] = Spool()
        self._fields = SliceFields()
        self.logged: Counter[Traits] = Counter()
        self.removed: dict[str, int] = {}
        """How many conversations each step removed, in the order of the steps."""
        entries = [entry for each in conversations if (entry := self._entry(each))]
        self.removed["single_turn"] = self.logged.total() - len(entries)
        self.entries = self._cleaned(entries)
        _make_ids_unique(self.entries, spec.mask)

    @property
    def hash(self) -> str:
        return content_hash([(each.id, each.record) for each in self.entries])

    def candidate(self, entry: PoolEntry) -> Candidate:
        messages, fields = self._spool[entry.offset]
        messages, tags = for_models(messages, self._spec.mask), self._fields.tags(fields)
        tags |= {"language": entry.traits.language, "length": entry.traits.length}
        return Candidate(entry.id, messages, Masker().data(tags) if self._spec.mask else tags)

    def _entry(self, conversation: Conversation) -> PoolEntry | None:
        messages = conversation.messages
        said = [similarity.normalised(m["content"]) for m in messages if m["role"] == "user"]
        ends = cutoffs(messages)
        turns = len(ends)
        traits = _traits_of(conversation, turns, " ".join(said), self._spec.use_case)
        self.logged[traits] += 1
        fields = self._fields.note(conversation.metadata, conversation.user_id)
        if turns < 2:
            return None
        content = content_hash([m["content"] for m in messages if m["role"] != "system"])
        return PoolEntry(
            id=conversation.id,
            content=content,
            record=content_hash((messages, fields, conversation.user_id)),
            user=conversation.user_id,
            turns=turns,
            traits=traits,
            signature=similarity.signature(" ".join(said)),
            stems=similarity.stems(said),
            histories=similarity.histories(messages, ends),
            offset=self._spool.add((messages, fields)),
        )

    def _cleaned(self, entries: list[PoolEntry]) -> list[PoolEntry]:
        # Of conversations that are alike the first stays, and so the longest.
        entries.sort(key=lambda each: (-each.turns, each.content, each.id, each.record))
        repeated = similarity.duplicates([each.histories for each in entries])
        entries = self._remove("duplicate", entries, repeated)
        signatures = [each.signature for each in entries]
        alike = similarity.near_duplicates(signatures, self._spec.near_duplicate)
        entries = self._remove("near_duplicate", entries, alike)
        uses = max(self._spec.template_uses, len(entries) // 1000)
        stems, turns = [each.stems for each in entries], [each.turns for each in entries]
        entries = self._remove("templated", entries, similarity.templated(stems, turns, uses))
        drawn = self._in_order_of_draw(entries)
        self.removed["not_drawn"] = len(drawn[self._spec.pool :])
        return drawn[: self._spec.pool]

    def _remove(
        self, step: str, entries: list[PoolEntry], dropped: Iterable[bool]
    ) -> list[PoolEntry]:
        kept = [each for each, drop in zip(entries, dropped, strict=True) if not drop]
        self.removed[step] = len(entries) - len(kept)
        return kept

    def _in_order_of_draw(self, entries: list[PoolEntry]) -> list[PoolEntry]:
        """Spaces each stratum evenly through the order, so that any prefix keeps the spread."""
        strata: dict[Traits, list[PoolEntry]] = defaultdict(list)
        for each in entries:
            strata[each.traits].append(each)
        placed = []
        for traits, members in strata.items():
            members.sort(key=lambda each: (derive_seed(self._seed, each.content), each.content))
            weight = self._spec.short_weight if members[0].turns <= _SHORT_TURNS else 1
            start = derive_seed(self._seed, *traits) / 2**31
            placed += [((start + i) / len(members) / weight, m) for i, m in enumerate(members)]
        return [each for _, each in sorted(placed, key=lambda p: (p[0], p[1].content))]


def cutoffs(messages: Sequence[Message]) -> list[int]:
    """The ends of the user turns in which something was said."""
    return [end for end in user_turns(messages) if messages[end - 1]["content"].strip()]


def _make_ids_unique(entries: list[PoolEntry], mask: bool) -> None:
    uses = Counter(each.id for each in entries)
    for each in entries:
        if mask and is_personal_id(each.id, each.user):
            each.id = each.content
        elif uses[each.id] > 1:
            each.id = f"{each.id}~{each.content}"


def _traits_of(conversation: Conversation, turns: int, said: str, use_case: str | None) -> Traits:
    fields = conversation.metadata
    return _shared(
        _first_label(fields, ("language", "lang")) or _language(said),
        _first_label(fields, (key(use_case),) if use_case else _USE_CASES) or _UNKNOWN,
        next((name for most, name in LENGTHS.items() if turns <= most), LONGEST),
    )


def _first_label(fields: dict[str, Any], names: tuple[str, ...]) -> str | None:
    return next(filter(None, (short_label(fields.get(name)) for name in names)), None)


def _language(said: str) -> str:
    if len(said.encode()) < _BYTES_TO_TELL_A_LANGUAGE:
        return _UNKNOWN
    import py3langid  # type: ignore[import-untyped]

    return str(py3langid.classify(said[:_CHARACTERS_READ])[0])
