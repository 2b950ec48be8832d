"""Identical reruns, for a noise floor."""

from pathlib import Path

from harness.analysis.result import Report
from harness.core.config.policy import AnalysisSpec
from harness.core.config.root import Config
from harness.core.errors import InputError
from harness.core.hashing import derive_seed
from harness.files.config import load_config
from harness.files.documents import validate
from harness.files.opening import StrPath
from harness.runner.run import conduct
from harness.runner.sealing import new_run_id


def noise(
    config: StrPath | Config,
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
    loaded = load_config(config)
    policy = loaded.analysis
    if reruns is not None:
        policy = validate(AnalysisSpec, dict(policy) | {"reruns": reruns}, "option")
    arm = arm or next(iter(loaded.arms), None)
    if arm not in loaded.arms:
        known = ", ".join(loaded.arms) or "none"
        raise InputError(f"noise needs one of the config's `arms`, which are: {known}")
    store = loaded.path(loaded.store)
    folder = store / f"noise-{new_run_id()}" if out is None else Path(out)
    if store.resolve() not in folder.resolve().parents:
        raise InputError(f"later runs look for noise in {store}: name an --out inside it")
    changes = {
        "arms": {arm: loaded.arms[arm]},
        "repeats": policy.reruns * loaded.repeats,
        # No other run has this seed, and a resume finds it again.
        "seed": derive_seed(loaded.seed, "noise", folder.resolve().name),
        "cassettes": loaded.cassettes.model_copy(update={"models": None}),
        "analysis": policy,
        "gate": None,
    }
    return conduct(loaded.model_copy(update=changes), folder, kind="noise", ray=ray)
