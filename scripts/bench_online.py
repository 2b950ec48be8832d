"""Time `harness online fit` and `audit` on a synthetic history, and check their error rates.

python scripts/bench_online.py [--experiments 60] [--histories 200]
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import polars as pl
from synthetic_history import synthetic_history

import harness
from harness.online.agreement import agreement, diagnose
from harness.online.experiments import read_history


def timed(label: str, *arguments: object) -> None:
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    command = [sys.executable, "-m", "harness", "online", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"{label:<6} {cpu:5.1f} s CPU {wall:5.1f} s wall {after.ru_maxrss / 1024:5.0f} MB")


def speed(folder: Path, experiments: int) -> None:
    """Five features beside engagement make 32 sets, and the backtest selects among them anew."""
    table, frozen = folder / "history.csv", folder / "map.json"
    history = synthetic_history(experiments=experiments, treatments=10, noise_features=2)
    history.write_csv(table)
    print(f"{10 * experiments:,} contrasts at two horizons, 32 feature sets, 10,000 resamples")
    timed("fit", "fit", table, "--out", frozen)
    timed("audit", "audit", table, "--map", frozen, "--out", folder / "audit.html")


def error_rates(folder: Path, histories: int, fitted: int, later: int = 10) -> None:
    table, counts = folder / "simulated.parquet", Counter[str]()
    for seed in range(histories):
        for world in ("signal", "noise"):
            rows = synthetic_history(
                seed=seed, experiments=fitted + later, signal=world == "signal"
            )
            rows.write_parquet(table)
            freeze = rows["date"].unique().sort()[fitted - 1]
            history = read_history(table).longest_readouts()
            raw = history.offline.signs
            counts[f"{world} {diagnose(history, raw, agreement(history, raw)).verdict}"] += 1
            try:
                frozen = harness.online_fit(table, freeze=freeze)
            except harness.MeasurementError:
                continue
            counts[f"{world} maps"] += 1
            if world == "signal":
                after = history.where(pl.col("date") > freeze)
                forecast, online = frozen.forecasts(after), after.online
                reach = frozen.horizon(7).prediction_half_width
                counts["contrasts"] += len(after)
                counts["covered"] += sum(abs(online.delta - forecast.delta) <= reach)
                counts["wrong"] += sum(forecast.signs * online.signs < 0)
                counts["wrong raw"] += sum(after.offline.signs * online.signs < 0)
    print(
        f"{histories} histories of each kind, fitted on {fitted} experiments, {later} later:\n"
        f"  with signal: {counts['signal maps']} maps; of {counts['contrasts']:,} later contrasts, "
        f"{counts['covered'] / counts['contrasts']:.1%} in the prediction interval, "
        f"{counts['wrong']} wrong-direction calls against {counts['wrong raw']:,} raw; "
        f"{counts['signal no_signal']} raw audits say no signal\n"
        f"  without: {counts['noise maps']} maps; {counts['noise no_signal']} say no signal, "
        f"{counts['noise poor']} poor, {counts['noise agrees']} agrees"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=60, help="of 10 contrasts each")
    parser.add_argument("--histories", type=int, default=0, help="to simulate for error rates")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        speed(Path(folder), options.experiments)
        for fitted in (6, 20) if options.histories else ():
            error_rates(Path(folder), options.histories, fitted)


if __name__ == "__main__":
    main()
