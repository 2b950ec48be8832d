"""What sweeps recommend and what early stopping decides, in worlds where the truth is known.

python -m scripts.bench_sweep [--worlds 100] [--races 4000]
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np

from harness.stats.distributions import ALPHA, Floats, normal_critical
from harness.stats.estimates import Estimate, mean_of
from harness.stats.sequential import widened, widenings
from harness.sweeps.cells import sweep_of
from harness.sweeps.request import pairs_to_compare, parse_request
from harness.sweeps.result import Sweep
from tests.analysis.worlds import talk
from tests.support.runs import make_results

EFFECTS = {
    "0.8 from turn 4 on": 0.8 * (np.arange(9) >= 4),
    "0.4 at turn 0 only": 0.4 * (np.arange(9) == 0),
    "none": np.zeros(9),
}
LOOKS, CASES = 10, 200


def swept(seed: int, effect: Floats, budgets: list[int], arms: str = "ab") -> tuple[Sweep, float]:
    rng = np.random.default_rng(seed)
    difficulty = rng.normal(0, 0.5, max(budgets))
    scores = {arm: talk(rng, difficulty) + step * effect for step, arm in enumerate(arms)}
    runs, compared = {Path(): make_results(scores)}, pairs_to_compare({Path(): list(arms)}, None)
    started = time.process_time()
    result = sweep_of(runs, parse_request(budgets, "0-8"), compared, None)
    return result, time.process_time() - started


def stop(deltas: Floats, arms: int) -> Estimate:
    for look, widening in enumerate(widenings(LOOKS), 1):
        found = widened(mean_of(deltas[: look * CASES // LOOKS]), widening)
        if found.p_value() * arms < ALPHA:
            break
    return found


def race(arms: int, count: int) -> None:
    rng = np.random.default_rng(11)
    false = np.mean(
        [
            any(stop(each - baseline, arms).p_value() * arms < ALPHA for each in candidates)
            for baseline, *candidates in rng.standard_normal((count, arms + 1, CASES))
        ]
    )
    effect = 2 * (normal_critical(ALPHA / arms) + normal_critical(0.4)) / np.sqrt(CASES)
    stops = [stop(each, arms) for each in rng.normal(effect, 1, (count, CASES))]
    used = np.mean([each.n for each in stops]) / CASES
    covered = np.mean([each.p_value(effect) >= ALPHA for each in stops])
    print(f"{arms} candidates: {false:.1%} false, {used:.1%} of cases used, {covered:.1%} covered")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=100)
    parser.add_argument("--races", type=int, default=4000)
    options = parser.parse_args()
    for arms in (1, 4, 10):
        race(arms, options.races)
    for name, effect in EFFECTS.items():
        worlds = range(100, 100 + options.worlds)
        picks = [swept(seed, effect, [1000])[0].recommendations[0] for seed in worlds]
        print(
            f"{name}: depths {sorted(Counter(each.depth for each in picks).items())}, "
            f"{sum(each.told_apart for each in picks)} told apart, separation "
            f"{np.mean([each.on_picking_part for each in picks]):.2f} where picked and "
            f"{np.mean([each.held_out for each in picks]):.2f} held out"
        )
    for names, scale in (("ab", 1), ("abcdefgh", 1), ("ab", 10)):
        budgets = [scale * each for each in (1000, 2000, 5000)]
        seconds = swept(0, EFFECTS["none"], budgets, names)[1]
        print(f"{len(names)} arms, budgets {budgets}: {seconds:.1f} CPU-seconds for 27 cells")


if __name__ == "__main__":
    main()
