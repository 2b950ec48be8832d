"""How deep a case must be played for all that it says to happen, and what a smaller depth cuts."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

from harness.core.case import Case
from harness.core.wording import listed, plural


class DepthNeeded(NamedTuple):
    script: int
    """The turn of its last line, or of the simulator's first message after it."""
    constraints: tuple[tuple[str, int], ...]
    """The name and the first turn of each that does not bind from the start."""

    @classmethod
    def of(cls, case: Case) -> Self:
        lines = len(case.user.script)
        late = tuple((rule.name, rule.from_turn) for rule in case.constraints if rule.from_turn)
        return cls(lines + case.user.then_simulate if lines else 0, late)

    @property
    def in_all(self) -> int:
        return max([self.script, *(turn for _, turn in self.constraints)])


def what_is_cut(needs: Sequence[DepthNeeded], depths: Sequence[int]) -> str | None:
    """Say which scripts and constraints these depths cut, if any, and what depth is enough."""
    cases = list(zip(needs, depths, strict=True))
    losses = []
    if cut := sum(need.script > depth for need, depth in cases):
        scripts = plural(sum(need.script > 0 for need in needs), "script")
        losses.append(f"cuts short {cut:,} of {scripts}")
    unbound = Counter(
        name for need, depth in cases for name, turn in need.constraints if turn > depth
    )
    if unbound:
        names = [f"`{name}` ({plural(count, 'case')})" for name, count in unbound.most_common()]
        losses.append(f"ends before these constraints bind: {listed(names, most=10)}")
    if not losses:
        return None
    subject = f"Depth {depths[0]}" if len(set(depths)) == 1 else "The depth of the cases"
    enough = max(need.in_all for need in needs)
    return f"{subject} {', and '.join(losses)}. With `depth: {enough}` nothing is cut."
