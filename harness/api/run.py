"""Running a config: once, as a dry run, or several times for a noise floor."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from harness.analysis.result import Report
from harness.core.config.policy import AnalysisSpec
from harness.core.config.root import Config
from harness.core.errors import InputError
from harness.core.hashing import derive_seed
from harness.files.config import ConfigSource, load_config
from harness.files.documents import validate
from harness.files.opening import StrPath
from harness.runner.estimate import RunEstimate, estimate
from harness.runner.loop import collecting_seldom
from harness.runner.partial import partial_plan, showing_turns
from harness.runner.plan import Plan, make_plan
from harness.runner.pool import refuse_objects_on_ray
from harness.runner.run import execute_plan, saying_how_to_resume
from harness.runner.sealing import mention_accepting_exclusions, new_run_id
from harness.runner.stopping import stopping_early


@collecting_seldom()
def run(
    config: ConfigSource,
    out: StrPath | None = None,
    *,
    cases: Sequence[str] = (),
    arms: Sequence[str] = (),
    limit: int | None = None,
    depth: int | None = None,
    seed: int | None = None,
    stop_early: bool | str = False,
    record: bool = False,
    fresh: bool = False,
    accept_exclusions: bool = False,
    ray: str | None = None,
) -> Report:
    """Continue every case with every arm, score each turn, and leave a sealed run.

    Without `out`, the run gets a new folder in the config's store. The same `out` resumes.
    With `stop_early`, an arm plays only until its verdict is settled; it may name the metric.
    With `cases` or `arms`, only those are played, and the run decides no gate.
    With `fresh`, no call is reused.
    """
    loaded = load_config(config, limit=limit, depth=depth, seed=seed, fresh=fresh or None)
    if ray:
        refuse_objects_on_ray(loaded)
    # Users' code may change the working folder, even as it is imported.
    folder = loaded.path(loaded.store) / new_run_id() if out is None else Path(out).absolute()
    folder = folder.resolve() if ".." in folder.parts else folder  # it is printed many times
    plan = _plan(loaded, record, stop_early, cases, arms)
    plan = replace(plan, run_id=folder.name if out is None else None)
    with saying_how_to_resume(folder), showing_turns(cases):
        report = execute_plan(plan, folder, ray=ray, accept_exclusions=accept_exclusions)
    mention_accepting_exclusions(folder)
    return report


def dry_run(
    config: ConfigSource,
    *,
    cases: Sequence[str] = (),
    arms: Sequence[str] = (),
    limit: int | None = None,
    depth: int | None = None,
    seed: int | None = None,
    stop_early: bool | str = False,
    record: bool = False,
    fresh: bool = False,
) -> RunEstimate:
    """Check the config, the suite and the models, and count the calls that a run would make."""
    loaded = load_config(config, limit=limit, depth=depth, seed=seed, fresh=fresh or None)
    return estimate(_plan(loaded, record, stop_early, cases, arms))


def _plan(
    config: Config, record: bool, stop_early: bool | str, cases: Sequence[str], arms: Sequence[str]
) -> Plan:
    config = config.recording() if record else config
    plan = partial_plan(config, cases, arms) if cases or arms else make_plan(config)
    if not stop_early:
        return plan
    return stopping_early(plan, None if stop_early is True else stop_early)


def noise(
    config: ConfigSource,
    *,
    reruns: int | None = None,
    arm: str | None = None,
    out: StrPath | None = None,
    ray: str | None = None,
) -> Report:
    """Rerun the baseline arm with fresh samples, and keep the reruns in the store.

    Later runs with this instrument and baseline arm derive their floors from them. `arm` is the
    first unless named, and the same `out` resumes.
    """
    plan, folder = _noise_plan(config, reruns, arm, out)
    with saying_how_to_resume(folder):
        return execute_plan(plan, folder, ray=ray)


def dry_noise(
    config: ConfigSource, *, reruns: int | None = None, arm: str | None = None
) -> RunEstimate:
    """Check all that `noise` would, and count its calls."""
    return estimate(_noise_plan(config, reruns, arm, None)[0])


def _noise_plan(
    config: ConfigSource, reruns: int | None, arm: str | None, out: StrPath | None
) -> tuple[Plan, Path]:
    loaded = load_config(config)
    policy = loaded.analysis
    if reruns is not None:
        policy = validate(AnalysisSpec, dict(policy) | {"reruns": reruns}, "option")
    arm = arm or next(iter(loaded.arms), None)
    if arm not in loaded.arms:
        known = ", ".join(loaded.arms) or "none"
        raise InputError(f"noise needs one of the config's `arms`, which are: {known}")
    store = loaded.path(loaded.store)
    folder = store / f"noise-{new_run_id()}" if out is None else Path(out).absolute()
    if store.resolve() not in folder.resolve().parents:
        raise InputError(f"later runs look for noise in {store}: name an --out inside it")
    changes = {
        "arms": {arm: loaded.arms[arm]},
        "repeats": policy.reruns * loaded.repeats,
        # No other run has this seed, and a resume finds it again.
        "seed": derive_seed(loaded.seed, "noise", folder.resolve().name),
        "fresh": True,
        "cassettes": loaded.cassettes.model_copy(update={"models": None}),
        "analysis": policy.model_copy(update={"baseline": "first_arm"}),
        "map": None,
        "gate": None,
    }
    plan = replace(make_plan(loaded.model_copy(update=changes)), kind="noise")
    plan = replace(plan, run_id=folder.name if out is None else None)
    return plan, folder
