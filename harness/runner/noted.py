"""What the start-up checks found, noted in the run's folder until it becomes the manifest."""

from pathlib import Path

from harness.core.manifest import Manifest, RunKind
from harness.runner.plan import Plan, role_of
from harness.runner.rollout_worker import Setup
from harness.runner.sealing import new_manifest
from harness.runner.stopping import stop_of
from harness.store.unfinished import begin_or_resume


def note_setup(folder: Path, setup: Setup) -> None:
    """So that a resume is refused if a model has changed, and sealing needs none to be up."""
    found = {
        "instrument": {name: part.model_dump() for name, part in setup.parts.items()},
        "metrics": [metric.model_dump() for metric in setup.metrics],
    }
    arms = {role_of(name): info.model_dump(exclude={"tier"}) for name, info in setup.arms.items()}
    begin_or_resume(folder, found | arms)


def manifest_of(plan: Plan, folder: Path, kind: RunKind) -> Manifest:
    config, noted = plan.config, begin_or_resume(folder, {})
    return new_manifest(
        config,
        kind=kind,
        inputs=plan.inputs,
        instrument=plan.instrument(noted["instrument"]),
        arms={
            name: noted[role_of(name)] | {"tier": arm.tier, "stop": stop_of(plan, name)}
            for name, arm in config.arms.items()
            if role_of(name) in noted  # at a look, those of later waves are not
        },
        metrics=noted["metrics"],
        seed=config.seed,
        mixed_depths=len(set(plan.depths)) > 1,
        repeats=config.repeats,
        replayed=config.cassettes.models is not None,
    )
