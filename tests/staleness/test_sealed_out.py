"""The same --out on a sealed run, and the files behind a model that the harness runs."""

import json

import pytest

import harness
from harness.models.sources import deciding_files
from tests.support.projects import simple_cases


@pytest.mark.parametrize("command", ["run", "noise", "sweep"])
def test_it_is_refused_unless_every_arm_is_known_to_be_the_same(project, server, command):
    options = {"run": {}, "noise": {"reruns": 2}, "sweep": {"budgets": [6], "depths": [0]}}[command]

    def repeat(name):
        return getattr(harness, command)(project.path, out=project.out.with_name(name), **options)

    project.configure(simple_cases(6), depth=0)
    repeat("unknown")
    with pytest.raises(harness.InputError, match=r"a may have changed.*`harness report"):
        repeat("unknown")

    arms = {name: server.role(f"arm-{name}", revision="1") for name in "ab"}
    project.configure(arms=arms, judge=server.role("judge", revision=7))
    first = repeat("known")
    server.requests.clear()
    assert repeat("known") == first and not server.requests

    project.configure(arms=arms | {"a": server.role("arm-a", revision="2")})
    with pytest.raises(harness.InputError, match=r"arms\.a\.declared_revision"):
        repeat("known")


def test_a_revision_does_not_cover_for_a_prompt_file_or_a_new_pin(nightly):
    nightly.configure(arms={"a": {"agent": "bot:reply", "revision": "1"}})
    first = nightly.run("first")
    assert nightly.run("first") == first

    harness.pin(nightly.run("other").run)
    with pytest.raises(harness.InputError, match="which is pinned now"):
        nightly.run("first")
    nightly.write("say.txt", "Bad")
    with pytest.raises(harness.InputError, match=r"say.txt \(arms.a\) changed.*harness report"):
        nightly.run("other")


def test_the_simulators_revision_is_part_of_the_instrument(project, server):
    runs = [project.configure(user=server.role("user", revision=name)).run(name) for name in "12"]

    with pytest.raises(harness.MeasurementError, match="user: "):
        harness.compare(*(each.run for each in runs))


@pytest.mark.parametrize("name", ["generation_config.json", "chat_template.jinja"])
def test_a_local_models_settings_count_and_its_judge_is_not_probed(project, name):
    from tests.support.tiny_models import tiny_judge

    tiny_judge(project.folder / "tiny")
    local = {"model": "tiny", "engine": "transformers", "max_tokens": 2}
    project.configure(simple_cases(1), depth=0, user=None, arms={"a": local}, judge=local)
    first = project.run("first")
    assert project.run("first") == first
    assert not first.instrument.parts["judge"].probe_scores

    with (project.folder / "tiny" / name).open("a") as file:
        file.write(" ")
    with pytest.raises(harness.InputError, match=f"{name}.*changed"):
        project.run("first")
    second = project.run("second")
    assert second.arms["a"].hash != first.arms["a"].hash
    assert second.instrument.hash != first.instrument.hash


def test_a_loras_base_counts(project):
    project.write("lora/adapter_config.json", json.dumps({"base_model_name_or_path": "base"}))
    seen = []
    for name in ("model.safetensors", "generation_config.json", "model.safetensors"):
        project.write(f"base/{name}", str(len(seen)))
        seen.append(str(deciding_files("lora", project.folder, None)))

    assert len(set(seen)) == 3
