"""From the judge's ratings to a cutoff and a rank for each case, and the account of why."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.core.case import Brief, Case
from harness.core.config.curate import CurateSpec
from harness.core.messages import Message
from harness.curate.masking import masked
from harness.curate.pool import LENGTHS, LONGEST, Pool, PoolEntry, Traits, cutoffs
from harness.curate.result import Choice, TraitShare, TurnRating

_MOST_SHARES = 15
_SHOWN = 300


@dataclass(slots=True)
class SelectedConversation:
    entry: PoolEntry
    ratings: list[TurnRating]
    brief: Brief | None = None

    def cutoff_turn(self, spec: CurateSpec) -> int:
        return self.entry.turns - 1 if spec.cutoff == "last" else densest(self.ratings, spec).turn

    def history(self, messages: list[Message], spec: CurateSpec) -> list[Message]:
        """The messages up to the cutoff, without the logged reply."""
        return messages[: cutoffs(messages)[self.cutoff_turn(spec)]]


def ranked(picks: Sequence[SelectedConversation], spec: CurateSpec) -> list[SelectedConversation]:
    return sorted(picks, key=lambda pick: (-rank_score(pick.ratings, spec), pick.entry.id))


def cases_of(picks: Sequence[SelectedConversation], pool: Pool, spec: CurateSpec) -> Iterator[Case]:
    """The cases. One user's are grouped under the id of the first, which hides the user's id."""
    firsts: dict[str, str] = {}
    for pick in picks:
        name, messages, tags = pool.candidate(pick.entry)
        first = firsts.setdefault(pick.entry.user, name) if pick.entry.user else name
        yield Case(
            id=name,
            messages=pick.history(messages, spec),
            user=pick.brief or Brief(),
            tags=tags,
            group=first if first != name else None,
        )


def choice_of(pick: SelectedConversation, case: Case, spec: CurateSpec) -> Choice:
    return Choice(
        case_id=case.id,
        cutoff_turn=pick.cutoff_turn(spec),
        turns=pick.entry.turns,
        score=rank_score(pick.ratings, spec) if pick.ratings else None,
        ratings=pick.ratings,
        densities=[density(each, spec) for each in pick.ratings],
        last_message=case.messages[-1]["content"][:_SHOWN],
        brief=pick.brief,
    )


def spread_of(
    pool: Pool, picks: Sequence[SelectedConversation], mask: bool
) -> dict[str, list[TraitShare]]:
    stages = [
        pool.logged,
        Counter(each.traits for each in pool.entries),
        Counter(pick.entry.traits for pick in picks),
    ]
    return {trait: _shares(trait, stages, mask) for trait in Traits._fields}


def _shares(trait: str, stages: list[Counter[Traits]], mask: bool) -> list[TraitShare]:
    counts: list[Counter[str]] = [Counter() for _ in stages]
    for stage, count in zip(stages, counts, strict=True):
        for traits, n in stage.items():
            count[getattr(traits, trait)] += n
    values = sorted(counts[0], key=lambda value: (-counts[0][value], value))
    if trait == "length":
        values.sort(key=[*LENGTHS.values(), LONGEST].index)
    # A use case that only one conversation has is free text, and may name its user.
    fewest = 2 if trait == "use_case" else 1
    named = [value for value in values if counts[0][value] >= fewest][:_MOST_SHARES]
    groups = [(masked(value) if mask else value, [value]) for value in named]
    if rest := values[len(named) :]:
        groups.append((f"{len(rest):,} more", rest))
    shares = []
    for name, members in groups:
        logged, pool, suite = (sum(count[value] for value in members) for count in counts)
        shares.append(TraitShare(value=name, logged=logged, pool=pool, suite=suite))
    return shares


def density(rating: TurnRating, spec: CurateSpec) -> float:
    """A turn's worth as a test. One below 3 has no further ratings, and counts the lowest."""
    four = rating.discrimination, rating.context, rating.evidence, rating.information
    quality = sum(each or 1 for each in four) / 4
    factor = spec.make_or_break_factor if rating.make_or_break else 1
    # Rounded, so that products which are equal on paper do tie.
    return round(rating.criticality * quality * (rating.observability or 1) / 125 * factor, 9)


def densest(ratings: Sequence[TurnRating], spec: CurateSpec) -> TurnRating:
    return max(ratings, key=lambda each: (density(each, spec), each.criticality, -each.turn))


def rank_score(ratings: Sequence[TurnRating], spec: CurateSpec) -> float:
    highest = sorted((density(each, spec) for each in ratings), reverse=True)[: spec.rank_turns]
    after_the_first = max(0, sum(each.make_or_break for each in ratings) - 1)
    return round(sum(highest) + spec.make_or_break_bonus * after_the_first, 9)
