"""Depth against breadth: what to buy with a budget."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from harness.analysis.notes import notes_on_judge
from harness.analysis.stored import read_report
from harness.core.config.root import Config
from harness.core.errors import InputError
from harness.files.config import ConfigSource, load_config
from harness.files.opening import StrPath
from harness.online.experiments import read_online_results
from harness.online.history import History
from harness.report.page import write_page
from harness.runner.plan import make_plan
from harness.runner.scorers import metric_names
from harness.runner.sealing import new_run_id
from harness.store.files import write_atomically
from harness.store.sealed import is_sealed, read_manifest, refuse_a_run
from harness.sweeps.cells import sweep_of
from harness.sweeps.rendering import render_sweep
from harness.sweeps.request import Numbers, pairs_to_compare, parse_request
from harness.sweeps.result import BudgetUnit, Sweep
from harness.sweeps.run import RESULT, RUN, SweepEstimate, SweepRun
from harness.sweeps.staircase import metric_for, read_source, refuse_too_small

_DEEPEST = 8


def sweep(
    source: ConfigSource | Sequence[StrPath],
    out: StrPath | None = None,
    *,
    budgets: Numbers,
    depths: Numbers | None = None,
    unit: BudgetUnit = "turns",
    metric: str | None = None,
    online: StrPath | None = None,
    fresh: bool = False,
    ray: str | None = None,
) -> Sweep:
    """Compare the ways of spending each budget, from many cases at depth 0 to few deep ones.

    `source` is a config, whose staircase is played in `out` (the same one resumes), or one or more
    sealed runs, which are only read. `online` is a table of the arms' online results.
    """
    found, folder, history = _config_or_runs(source, fresh), _folder(out), _history(online)
    request = parse_request(budgets, _all_depths(found) if depths is None else depths, unit)
    if isinstance(found, Config):
        folder = folder or _new_folder(found)
        _check_before_playing(found, metric, history)
        run = SweepRun(found, request, folder, ray).finish()
        runs = {run: read_source(run)}
    else:
        runs = {run: read_source(run) for run in found}
        for run, results in runs.items():
            refuse_too_small(run, results, request)
    compared = pairs_to_compare(
        {run: list(each.manifest.arms) for run, each in runs.items()}, history
    )
    result = sweep_of(runs, request, compared, metric)
    first = next(iter(runs))
    notes = [*result.notes, *notes_on_judge(read_report(first, runs[first].manifest))]
    result = result.model_copy(update={"notes": notes, "page": folder and folder / "sweep.html"})
    if folder is not None:
        write_atomically(folder / RESULT, result.model_dump_json(indent=2))
        write_page(folder / "sweep.html", "Sweep", render_sweep(result))
    return result


def dry_sweep(
    config: ConfigSource | Sequence[StrPath],
    out: StrPath | None = None,
    *,
    budgets: Numbers,
    depths: Numbers | None = None,
    unit: BudgetUnit = "turns",
    metric: str | None = None,
    online: StrPath | None = None,
    fresh: bool = False,
) -> SweepEstimate:
    """Check all that a sweep would, and count its calls. `out` may hold a pilot to price with."""
    loaded = _config_or_runs(config, fresh)
    request = parse_request(budgets, _all_depths(loaded) if depths is None else depths, unit)
    if not isinstance(loaded, Config):
        raise InputError(
            f"{loaded[0]} is only read, which takes no model call: leave out --dry-run"
        )
    sweep_run = SweepRun(loaded, request, _folder(out) or _new_folder(loaded))
    _check_before_playing(loaded, metric, _history(online))
    return sweep_run.price()


def _config_or_runs(source: ConfigSource | Sequence[StrPath], fresh: bool) -> Config | list[Path]:
    if isinstance(source, Config | Mapping):
        return load_config(source, fresh=fresh or None)
    paths = [Path(each) for each in ([source] if isinstance(source, str | PathLike) else source)]
    if len(paths) == 1 and not paths[0].is_dir():
        return load_config(paths[0], fresh=fresh or None)
    if not paths or not all(path.is_dir() for path in paths):
        raise InputError("a sweep takes either one config or the folders of sealed runs")
    return [path / RUN if (path / RUN).is_dir() and not is_sealed(path) else path for path in paths]


def _all_depths(found: Config | list[Path]) -> range:
    runs = [] if isinstance(found, Config) else found
    return range(min([_DEEPEST, *(read_manifest(run).instrument.depth for run in runs)]) + 1)


def _history(online: StrPath | None) -> History | None:
    return None if online is None else read_online_results(Path(online))


def _folder(out: StrPath | None) -> Path | None:
    if out is None:
        return None
    folder = Path(out).absolute()  # users' code may change the working folder
    if folder.is_file():
        raise InputError(f"{folder} is a file, and a folder is needed")
    refuse_a_run(folder, "name another --out. To read its cells, name it in place of the config")
    return folder


def _new_folder(config: Config) -> Path:
    return config.path(config.store) / f"sweep-{new_run_id()}"


def _check_before_playing(config: Config, metric: str | None, history: History | None) -> None:
    """Refuse what would stop the analysis, before any work is spent."""
    plan = make_plan(config.model_copy(update={"depth": 0, "gate": None, "map": None}))
    pairs_to_compare({Path("the config"): list(plan.config.arms)}, history)
    metric_for(metric_names(plan.config, plan.requirements), metric, online=history is not None)
