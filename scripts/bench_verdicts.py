"""Simulate how often equal arms get a verdict, and how often a real effect gets one.

    python -m scripts.bench_verdicts [--worlds 40] [--suites 100] [hard random power kinds]

The worlds differ in how uneven each arm is, in what makes users leave, and in the judge's noise.
"""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from harness.analysis.pairs import Paired
from harness.analysis.scans import scan_turns
from harness.stats.distributions import is_significant
from harness.stats.rates import wilson
from harness.stats.sequential import widenings
from tests.analysis.worlds import HARD_WORLDS, World, random_worlds

Rule = Callable[[Paired], bool]
LOOKS = 10


def verdict(paired: Paired) -> bool:
    return is_significant(paired.p_value())


def plain_means_agree(paired: Paired) -> bool:
    """What a verdict would be without the correction for early ends."""
    first, second = paired.by_unit, paired.pooled
    return first.mean * second.mean > 0 and is_significant(max(first.p_value(), second.p_value()))


def without_the_allowance(paired: Paired) -> bool:
    """What a verdict would be if the correction left no bias: the null moves back by as much."""
    below, above = paired.allowance
    return is_significant(paired.estimate.p_value(-below if paired.estimate.mean > 0 else above))


def some_turn(paired: Paired) -> bool:
    return is_significant(min(scan_turns(paired.by_turn()).values()))


def final_turn(paired: Paired) -> bool:
    return verdict(paired.final_turns())


def some_look(paired: Paired) -> bool:
    cases = len(paired.rows.grid.case_ids)
    for look, widening in enumerate(widenings(LOOKS), 1):
        seen = paired.only_cases(np.arange(cases) < cases * look // LOOKS)
        if verdict(replace(seen, widening=widening)):
            return True
    return False


def shares(suites: Iterable[Paired], *rules: Rule) -> list[float]:
    found = np.mean([[rule(each) for rule in rules] for each in suites], axis=0)
    return list(map(float, found))


def row(name: str, figures: Iterable[float]) -> None:
    print(f"{name:<64}", *(f"{each:7.1%}" for each in figures), flush=True)


def over_worlds(
    name: str, worlds: int, suites: int, cases: int, rules: dict[str, Rule], **shape: Any
) -> None:
    rng = np.random.default_rng(cases)
    by_world = [
        shares(world.suites(rng, suites, cases, **shape), *rules.values())
        for world in random_worlds(worlds)
    ]
    for rule, found in zip(rules, np.transpose(by_world), strict=True):
        above = sum(wilson(float(each), suites)[0] > 0.08 for each in found)
        row(f"{name}, {rule} ({above} shown above 8%)", [found.mean(), found.max()])


def hard(worlds: int, suites: int) -> None:
    print("False verdicts in the hardest worlds: corrected, and if both plain means agree")
    rng = np.random.default_rng(0)
    for number, world in enumerate(HARD_WORLDS, 1):
        for cases in (300, 5000):
            found = shares(world.suites(rng, suites, cases), verdict, plain_means_agree)
            row(f"world {number}, {cases:,} cases", found)


def random(worlds: int, suites: int) -> None:
    print(f"False verdicts in {worlds} random worlds: the mean, and the worst world")
    rules: dict[str, Rule] = {"corrected": verdict, "plain means": plain_means_agree}
    for cases in (40, 300, 3000):
        over_worlds(f"{cases:,} cases", worlds, suites, cases, rules)


def kinds(worlds: int, suites: int) -> None:
    print("False verdicts on 300 cases, from a quarter as many suites: the mean, and the worst")
    shapes: dict[str, dict[str, Any]] = {
        "whole scores": {"kind": "whole"},
        "a generous judge": {"kind": "generous"},
        "a rate": {"kind": "rate"},
        "3 repeats": {"repeats": 3},
        "groups of 5": {"group": 5},
    }
    for name, shape in shapes.items():
        over_worlds(name, worlds, suites // 4, 300, {"corrected": verdict}, **shape)
    rules: dict[str, Rule] = {
        "any turn": some_turn,
        "final turn": final_turn,
        "any look": some_look,
    }
    over_worlds("graded", worlds, suites // 4, 300, rules)
    rules = {"corrected": verdict, "no allowance": without_the_allowance}
    over_worlds("a rate, 3,000 cases", worlds, suites // 4, 3000, rules, kind="rate")


def power(worlds: int, suites: int) -> None:
    print("Verdicts on a real effect and 300 cases: corrected, plain means, and no allowance")
    alike = (0.4, 0.5), (0.4, 0.5)
    users = {
        "never leave": World(alike, chance=0),
        "leave at random": World(alike, chance=0, at_random=0.12),
        "leave after bad turns": World(alike),
    }
    for kind, effect in {"graded": 0.1, "generous": 0.1, "rate": 0.15}.items():
        for name, world in users.items():
            rng = np.random.default_rng(0)
            found = world.suites(rng, 5 * suites, 300, effect=effect, kind=kind)
            rules = verdict, plain_means_agree, without_the_allowance
            row(f"{kind}, {effect}, users {name}", shares(found, *rules))


def main() -> None:
    tables = {table.__name__: table for table in (hard, random, power, kinds)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=40)
    parser.add_argument("--suites", type=int, default=100)
    parser.add_argument("tables", nargs="*", default=list(tables))
    args = parser.parse_args()
    for name in args.tables:
        tables[name](args.worlds, args.suites)


if __name__ == "__main__":
    main()
