"""Plays the pinned arm on the cases that a suite has gained, so that the gate sees those too.

The arm is made from the pinned run's config. That is sound only if it is known to be the same arm
today, so anything that leaves a doubt is a reason not to play it.
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from harness.analysis.pinned import folder_for_new_cases
from harness.core.config.model import ModelSpec, origin
from harness.core.config.roles import AgentArm, ArmSpec, ModelArm
from harness.core.config.root import Config
from harness.core.errors import HarnessError, MeasurementError
from harness.core.hashing import content_hash
from harness.core.manifest import Manifest
from harness.files.documents import validate
from harness.runner.changed_arms import changed_since
from harness.runner.dependencies import changed_files
from harness.runner.drift import open_live_models
from harness.runner.plan import Plan, arm_identity, role_of
from harness.store.pins import Pin
from harness.store.results import CaseHashes
from harness.store.sealed import read_manifest


class NewCases(NamedTuple):
    plan: Plan
    folder: Path
    pin: Pin


def plan_new_cases(plan: Plan, pin: Pin, cases: CaseHashes) -> NewCases:
    """Plan the pinned arm's run on the new cases, or raise an error that says why it cannot be."""
    pinned = read_manifest(pin.run)
    arms = {pin.arm: _arm_today(pinned, pin.arm, plan.config)}
    config = plan.config.ungated(arms=arms, seed=pinned.seed, repeats=pinned.repeats)
    positions = [i for i, entry in enumerate(plan.suite.entries) if entry.case_id in cases]
    part = plan.on_cases(positions)
    inputs = part.inputs | {
        "seed": config.seed,
        "repeats": config.repeats,
        "baseline": pin.arm,
        "arms": {pin.arm: arm_identity(config.arms[pin.arm], config)},
    }
    depths = [config.depth] * len(positions)
    own = replace(part, config=config, depths=depths, inputs=inputs, kind="baseline")
    return NewCases(own, folder_for_new_cases(pin, cases), pin)


async def refuse_a_stand_in(new: NewCases, tonight: Plan) -> None:
    """Raise an error if another assistant answers in the pinned one's name, or could."""
    config, pinned = tonight.config, read_manifest(new.pin.run)
    ((name, arm),) = new.plan.config.arms.items()
    as_pinned, tools = replace(tonight, config=new.plan.config), pinned.instrument.tools
    if await changed_since(as_pinned, name, pinned.arms[name], tools, [new.pin.run]):
        raise MeasurementError("it no longer answers as it did, though it has the same `revision`")
    if not (isinstance(arm, ModelArm) and arm.base_url):
        return
    roles = (each for each in config.models.values() if _source(each) == _source(arm))
    if any(each.revision == arm.revision for each in roles):
        return
    made_up = arm.model_copy(update={"model": "no-such-model", "retries": 0})
    async with open_live_models(config) as models:
        try:
            await models.open(role_of(name), made_up)
        except HarnessError:
            return
    raise MeasurementError(f"its server answers to any name, so it may no longer have {arm.model}")


def _arm_today(pinned: Manifest, name: str, config: Config) -> ArmSpec:
    arms = pinned.config.get("arms")
    if pinned.origin.kind == "import" or not isinstance(arms, dict) or name not in arms:
        raise MeasurementError("the pinned run has no settings for it")
    arm = validate(Config, {"arms": {name: arms[name]}}, "the pinned run").arms[name]
    info = pinned.arms[name]
    if not arm.revision and (isinstance(arm, AgentArm) or arm.base_url):
        raise MeasurementError("it declares no `revision`")
    namesakes = [each for each in config.arms.values() if _source(each) == _source(arm)]
    if namesakes and all(each.revision != arm.revision for each in namesakes):
        raise MeasurementError("the config has another `revision` of it")
    if isinstance(arm, AgentArm):  # today's config may hold the object, which the run only names
        agent = next((each for each in config.objects if each == arm.agent), arm.agent)
        arm = arm.model_copy(update={"agent": agent})
        if content_hash(arm_identity(arm, config)) != info.settings_hash:
            raise MeasurementError("its code has changed")
    then = config.model_copy(update={"arms": {name: arm}})
    if changed := changed_files(then, role_of(name), info.files):
        raise MeasurementError(f"{changed[0]} has changed")
    if isinstance(arm, ModelArm) and arm.base_url:
        return arm.model_copy(update={"base_url": _address_today(arm, config)})
    return arm


def _source(arm: AgentArm | ModelSpec) -> tuple[str, ...]:
    """Where an arm's replies come from, as far as a stored config tells."""
    return (arm.agent,) if isinstance(arm, AgentArm) else (arm.model, *_hosts(arm))


def _hosts(spec: ModelSpec) -> list[str]:
    return sorted(map(origin, spec.base_url))


def _address_today(arm: ModelArm, config: Config) -> tuple[str, ...]:
    """Take the address from the config, since a run stores only hosts and text goes nowhere else.

    A path of its own can choose the model, as on Azure, so that is taken only from the same model.
    """
    for role in config.models.values():
        if _hosts(role) == _hosts(arm):
            paths = {urlsplit(url).path.rstrip("/") for url in role.base_url}
            if paths == {"/v1"} or (role.model, role.revision) == (arm.model, arm.revision):
                return role.base_url
    raise MeasurementError(f"the config no longer names its server, {_hosts(arm)[0]}")
