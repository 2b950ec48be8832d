"""Running a config."""

from pathlib import Path

from harness.analysis.result import Report
from harness.core.config.root import Config
from harness.files.config import load_config
from harness.files.opening import StrPath
from harness.runner.estimate import RunEstimate, estimate
from harness.runner.plan import Plan, make_plan
from harness.runner.run import conduct
from harness.runner.stopping import stopping_early


def run(
    config: StrPath | Config,
    out: StrPath | None = None,
    *,
    limit: int | None = None,
    depth: int | None = None,
    seed: int | None = None,
    stop_early: bool | str = False,
    record: bool = False,
    accept_exclusions: bool = False,
    ray: str | None = None,
) -> Report:
    """Continue every case with every arm, score each turn, and leave a sealed run.

    Without `out`, the run gets a new folder in the config's store. The same `out` resumes.
    With `stop_early`, an arm plays only until its verdict is settled; it may name the metric.
    """
    loaded = load_config(config, limit=limit, depth=depth, seed=seed)
    folder = None if out is None else Path(out)
    return conduct(
        _plan(loaded, record, stop_early), folder, ray=ray, accept_exclusions=accept_exclusions
    )


def dry_run(
    config: StrPath | Config,
    *,
    limit: int | None = None,
    depth: int | None = None,
    stop_early: bool | str = False,
    record: bool = False,
) -> RunEstimate:
    """Check the config, the suite and the models, and count the calls that a run would make."""
    loaded = load_config(config, limit=limit, depth=depth)
    return estimate(_plan(loaded, record, stop_early))


def _plan(config: Config, record: bool, stop_early: bool | str) -> Plan:
    plan = make_plan(config.recording() if record else config)
    if not stop_early:
        return plan
    return stopping_early(plan, None if stop_early is True else stop_early)
