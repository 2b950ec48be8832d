import json
import random
import subprocess
import sys
from collections import Counter

import pytest
from pydantic import ValidationError

from harness.core.config.engagement import EngagementSpec
from harness.core.config.model import ModelSpec
from harness.core.config.serving import VllmSpec
from harness.core.errors import InputError
from harness.models.serving.plan import ServingPlan, Wave

REMOTE = ModelSpec(model="m", base_url="http://127.0.0.1:8000/v1")


def places(server):
    return [replica.gpus for replica in server.replicas]


def flag(server, name):
    return server.flags[server.flags.index(name) + 1]


def test_remote_roles_cost_no_plan_and_no_heavy_import():
    code = (
        "import sys, pathlib; from harness.core.config.model import ModelSpec;"
        "from harness.models.serving.plan import plan_serving;"
        "import harness.models.serving.launch, harness.models.embedded.engine;"
        f"arms = dict(a=ModelSpec(model='m', base_url={REMOTE.base_url}));"
        "plan = plan_serving({}, arms, folder=pathlib.Path(), classifier=None);"
        "heavy = {'torch', 'huggingface_hub'} & set(sys.modules);"
        "print(plan.waves[0].arms, plan.describe(), heavy)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['a'] [] set()\n"


def test_auto_means_vllm_only_where_there_is_a_gpu(node):
    arms = {"a": node.model("a", engine="auto"), "b": node.model("b", engine="transformers")}
    assert node.plan(**arms) == ServingPlan(waves=[Wave(arms=["a", "b"])])
    node.gpus(80)
    [wave] = node.plan(**arms).waves
    assert (wave.arms, [list(server.roles) for server in wave.servers]) == (["a", "b"], [["a"]])


def test_arms_take_turns_while_user_and_judge_stay(node):
    node.gpus(80, 80, 80, 80)
    standing = {"user": node.model("user", 60), "judge": node.model("judge", 120)}
    plan = node.plan(standing, a=node.model("a", 55), b=node.model("b", 60), c=REMOTE)
    assert [places(server) for server in plan.standing] == [[["0", "1"]], [["2"]]]
    assert [(wave.arms, places(*wave.servers)) for wave in plan.waves] == [
        (["a"], [["3"]]),
        (["b", "c"], [["3"]]),
    ]
    assert f"  judge: {node.folder / 'judge'} on GPU 0+1" in plan.describe()


def test_roles_on_one_model_share_a_server_unless_its_replies_would_differ(node):
    node.gpus(80, 80, 80)
    plain = node.model("m", 16)
    plan = node.plan(
        {"user": plain, "judge": node.spec("m", replicas=2)},
        a=plain.model_copy(update={"temperature": 0.2}),
        b=node.spec("m", args=["--quantization", "fp8"]),
    )
    [shared], [wave] = plan.standing, plan.waves
    assert (list(shared.roles), len(shared.replicas)) == (["user", "judge", "a"], 2)
    assert (wave.arms, [list(server.roles) for server in wave.servers]) == (["a", "b"], [["b"]])


def test_adapters_share_their_base(node):
    node.gpus(80)
    base = node.model("base", 60)
    node.write("one/adapter_config.json", {"base_model_name_or_path": "base", "r": 8})
    node.write("two/adapter_config.json", {"base_model_name_or_path": "/trainer/base", "r": 24})
    with pytest.raises(InputError, match=r"set `vllm\.lora_base`"):
        node.plan(two=node.spec("two"))
    [wave] = node.plan(
        base=base, one=node.spec("one"), two=node.spec("two", lora_base="base")
    ).waves
    [server] = wave.servers
    assert server.roles == {name: str(node.folder / name) for name in ("base", "one", "two")}
    assert (flag(server, "--max-loras"), flag(server, "--max-lora-rank")) == ("2", "32")
    assert json.loads(flag(server, "--lora-modules"))["name"] == server.roles["one"]


def test_the_classifier_keeps_its_room(node):
    node.gpus(80)
    arm = node.model("a", 55)
    [server] = node.plan(classifier=node.classifier(), a=arm).waves[0].servers
    assert server.replicas[0].memory_share == pytest.approx(0.92 - 8 / 80, abs=0.002)
    node.model("large", 16)
    with pytest.raises(InputError, match="does not fit"):
        node.plan(classifier=EngagementSpec(model="large"), a=arm)
    assert node.plan(classifier=EngagementSpec(model="large", device="cpu"), a=arm).waves


def test_a_head_keeps_room_for_its_backbone(node):
    node.gpus(80)
    node.model("large", 16)
    node.write("head/engagement.json", {"head": {"backbone": str(node.folder / "large")}})
    plan = node.plan(classifier=EngagementSpec(model="head"), a=node.model("a"))
    assert "GPU 0 keeps 24 GiB" in plan.notes[0]


def test_a_plan_that_cannot_fit_says_what_is_needed(node):
    node.gpus(80, 30)
    with pytest.raises(InputError) as refusal:
        node.plan({"judge": node.model("j", 60)}, a=node.model("a", 40))
    for fact in "(a) does not fit", "4.0 GiB of KV", "47.0 GiB on 1", "23.6 GiB left beside judge":
        assert fact in str(refusal.value)


def test_standing_servers_move_together_for_a_large_arm(node):
    node.gpus(80, 80)
    standing = {"user": node.model("u", 28), "judge": node.model("j", 28)}
    plan = node.plan(standing, a=node.model("a", 66, tensor_parallel=1))
    assert [places(server) for server in plan.standing] == [[["0"]], [["0"]]]


def test_named_gpus_count_among_the_visible_ones(node, monkeypatch):
    node.gpus(*[80] * 8)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,4,GPU-5a,6,7")
    plan = node.plan({"judge": node.model("j")}, a=node.model("a", gpus=[0, 1, 2, 3], replicas=2))
    assert places(*plan.waves[0].servers) == [["3", "4"], ["5", "6"]]
    assert places(*plan.standing) == [["7"]]
    with pytest.raises(InputError, match="names GPU 5, counting from 0, and 5 are visible"):
        node.plan(a=node.spec("a", gpus=[5]))


def test_no_gpu_is_ever_overbooked(node):
    rng = random.Random(0)
    outcomes = Counter()
    for _ in range(80):
        free = [rng.choice([80, 80, 50]) for _ in range(rng.choice([1, 2, 4, 8]))]
        node.gpus(*free)
        sizes = {name: rng.choice([1, 8, 16, 30, 60, 130]) for name in "ujabcd"}
        specs = {
            n: node.model(n, gib, replicas=rng.choice([1, 1, 1, 2])) for n, gib in sizes.items()
        }
        try:
            plan = node.plan({name: specs.pop(name) for name in "uj"}, node.classifier(), **specs)
        except InputError:
            continue
        outcomes[len(plan.waves) > 1] += 1
        assert sorted(arm for wave in plan.waves for arm in wave.arms) == list("abcd")
        for wave in plan.waves:
            used = Counter({"0": 8})
            for server in plan.standing + wave.servers:
                for replica in server.replicas:
                    gib = (replica.memory_share or 0.92) * 80  # with none, nothing else fits
                    assert gib * len(replica.gpus) > sizes[min(server.roles)] + 4
                    used.update(dict.fromkeys(replica.gpus, gib))
            assert all(gib <= free[int(gpu)] - 6.39 for gpu, gib in used.items())
    assert min(outcomes[True], outcomes[False]) >= 5


def test_mistakes_are_named_before_anything_starts(node):
    node.gpus(80, 80, 80)
    with pytest.raises(InputError, match="cannot find the executable no/vllm"):
        node.plan(a=node.model("a", engine="auto", executable="no/vllm"))
    with pytest.raises(InputError, match="divide its 32 attention heads"):
        node.plan(a=node.spec("a", tensor_parallel=3))
    with pytest.raises(InputError, match=r"no config\.json"):
        node.plan(a=node.spec("bin"))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"args": ["--api_key=hunter2"]}, "key of its own"),
        ({"args": ["--host", "example"]}, "loopback"),
        ({"args": ["--max-num-seqs 8"]}, "two items"),
        ({"gpus": [0, 1, 2], "replicas": 2}, "names 3"),
        ({"gpus": [1, 1]}, "twice"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, cause):
    with pytest.raises(ValidationError, match=cause) as refusal:
        VllmSpec(**settings)
    assert "hunter2" not in str(refusal.value)
