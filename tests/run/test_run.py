import asyncio
import json
import random

import pytest

import harness
from harness.store.results import Results
from harness.store.sealed import verify
from tests.support.projects import simple_cases
from tests.support.server import digest, is_probe, verdict


def test_a_run_is_sealed_with_every_turn_scored(project):
    report = project.run()

    assert {"sessions.parquet", "scores.parquet", "report.json", "report.html"} <= set(
        verify(project.out).files
    )
    assert not (project.out / "journal").exists()
    assert project.table("scores").height == 3 * 2 * 3
    assert [m["role"] for m in project.session()["messages"]] == ["user", "assistant"] * 3
    assert report.arms["a"].session_end_reason == {"max_turns": 3}
    assert {role: used.calls for role, used in report.tokens.items()} == {
        "arm": 18,
        "user": 12,
        "judge": 18,
    }


def test_the_better_arm_wins(project, server):
    def respond(body):
        if body["model"] == "arm-b":
            return f"Splendid {digest(body)}"
        if body["model"] == "judge":
            bonus = "Splendid" in body["messages"][-1]["content"]
            return verdict(body, 1 + bonus + digest(body) % 4 / 4)
        return None

    server.respond = respond
    contrast = project.configure(simple_cases(12)).run().contrast("quality")

    assert (contrast.baseline, contrast.candidate, contrast.verdict) == ("a", "b", "better")
    assert contrast.ci95[0] < 1 < contrast.ci95[1]


def test_depth_0_needs_no_user_and_a_deeper_run_says_that_it_does(project):
    project.configure(user=None)
    with pytest.raises(harness.InputError, match="c0 needs a simulated user"):
        project.run()

    project.run(depth=0)
    assert project.table("scores")["turn"].to_list() == [0] * 6


def test_a_cut_of_a_deep_run_equals_a_shallow_run(project, server):
    endings = ["[END]", "Thanks, bye. [END]", "", *[None] * 9]
    server.respond = lambda b: endings[digest(b) % 12] if b["model"] == "user" else None
    project.configure(simple_cases(12))

    def results(name, **options):
        project.run(name, **options)
        return Results.read(project.out, verify(project.out))

    deep = results("deep", depth=9)
    assert deep.sessions["end_reason"].n_unique() > 1
    for depth in (0, 1, 3):
        shallow = results(f"depth-{depth}", depth=depth, limit=8, fresh=True)
        cut = deep.cut(depth).only_cases([f"c{n}" for n in range(8)])
        assert cut.manifest.instrument.hash == shallow.manifest.instrument.hash
        for table in ("sessions", "turns", "scores", "usage"):
            one, other = (
                getattr(run, table).drop("latency", strict=False) for run in (cut, shallow)
            )
            assert one.equals(other), table


def test_seeds_are_fresh_for_repeats_and_shared_by_arms_in_any_order(project, server):
    jitter = random.Random(0)
    server.respond = lambda body: asyncio.sleep(jitter.random() / 200)
    project.configure(repeats=5, concurrency=32).run()
    seeds = {arm: sorted(b["seed"] for b in server.calls(arm)) for arm in ("arm-a", "arm-b")}
    scores = project.table("scores")

    assert seeds["arm-a"] == seeds["arm-b"]
    assert len(set(seeds["arm-a"])) == 3 * 5 * 3
    server.respond = lambda body: None
    project.configure(concurrency=1).run("serial", fresh=True)
    assert project.table("scores").equals(scores)
    project.run("reseeded", seed=1)
    assert not project.table("scores").equals(scores)


def test_an_arm_without_a_revision_is_called_in_every_run(project, server):
    project.run()
    server.respond = lambda body: "New weights." if body["model"] == "arm-a" else None
    project.run("second")

    assert project.session(arm="a")["messages"][1]["content"] == "New weights."


def test_concurrency_caps_all_roles_together(project, server):
    full = asyncio.Event()

    async def respond(_):
        if server.in_flight >= 5:
            full.set()
        if server.calls():
            await asyncio.wait_for(full.wait(), 60)
        await asyncio.sleep(0.01)

    server.respond = respond
    project.configure(simple_cases(8), concurrency=5).run()

    assert server.peak == 5


def test_one_slow_session_holds_up_no_other_stage(project, server):
    async def respond(body):
        if body["model"] == "arm-a" and body["messages"][-1]["content"].startswith("Case 0"):
            async with asyncio.timeout(20):
                while len(server.calls("judge")) < 2 * 2 * 3:
                    await asyncio.sleep(0.01)

    server.respond = respond
    project.configure(arms={"a": server.role("arm-a", retries=0), "b": server.role("arm-b")})

    assert project.run().valid


def test_a_slow_judge_holds_back_rollout(project, server):
    ahead = []

    async def respond(body):
        if body["model"] == "judge" and not is_probe(body):
            ahead.append(len(server.calls("arm")) - len(server.calls("judge")))
            await asyncio.sleep(0.005)

    server.respond = respond
    project.configure(simple_cases(60), depth=0, concurrency=4).run()

    assert max(ahead) <= 8


def test_a_dry_run_counts_the_calls_and_sends_no_suite_text(project, server):
    estimate = harness.dry_run(project.path)

    assert estimate.calls == {"arm": 18, "user": 12, "judge": 18}
    assert estimate.judge_mode == "logprobs"
    assert server.requests
    assert "Case" not in json.dumps(server.requests)
    assert not project.out.parent.exists()


def test_whether_the_pin_will_serve_is_said_before_any_spending(project, server, capsys):
    gate = {"guardrails": [{"metric": "quality", "margin": 1}]}
    project.configure(arms={"a": server.role("arm-a")}, gate=gate)
    assert "No run is pinned" in harness.dry_run(project.path).baseline

    harness.pin(project.run().run)
    assert "The baseline is a of the pinned run" in harness.dry_run(project.path).baseline
    project.configure(judge=server.role("judge-2"))
    warning = "has another judge, so the gate will be invalid"
    assert warning in harness.dry_run(project.path).baseline
    assert project.run("next").exit_code == 4
    assert warning in capsys.readouterr().err


def test_the_api_works_inside_a_running_event_loop(project):
    async def in_a_notebook():
        return project.run()

    assert asyncio.run(in_a_notebook()).valid


def test_the_command_prints_only_json_on_standard_output(project):
    project.write(
        "bot.py", "print('loading')\ndef reply(messages):\n    print('debugging')\n    return 'Hi'"
    )
    process = project.configure(arms={"[bold]": {"agent": "bot:reply"}}).start("--json")
    output, _ = process.communicate()

    assert process.returncode == 0
    assert list(json.loads(output)["arms"]) == ["[bold]"]


def test_a_bad_config_exits_with_2_and_names_its_place(project):
    process = project.configure(detph=3).start()
    _, error = process.communicate()

    assert process.returncode == 2
    assert "harness.yaml:" in error
    assert "detph: unknown key; did you mean `depth`?" in error
    assert "Traceback" not in error


def test_a_rubric_in_place_of_a_config_is_named_as_one(project):
    with pytest.raises(harness.InputError, match="is a rubric: name it in a config"):
        harness.run(
            harness.init(project.folder / "new").config.parent / "rubrics/turn-quality.yaml"
        )


def test_a_projects_folder_stands_for_its_config(project):
    assert harness.load_config(project.folder) == harness.load_config(project.path)


def test_a_folder_with_other_files_is_not_taken_over(project):
    with pytest.raises(harness.InputError, match="holds other files"):
        harness.run(project.path, project.folder)

    project.write("manifest.json", "{}")
    project.write("journal/diary.txt", "Mine")
    with pytest.raises(harness.HarnessError):
        harness.run(project.path, project.folder)
    assert (project.folder / "journal" / "diary.txt").exists()


def test_init_writes_a_loadable_starter_and_overwrites_nothing(tmp_path):
    starter = harness.init(tmp_path)
    config = harness.load_config(starter.config)

    for path in (config.suite, config.judge.rubric, config.engagement.model):
        assert config.path(path).exists()
    starter.config.write_text("mine")
    with pytest.raises(harness.InputError, match="exists already"):
        harness.init(tmp_path)
    assert starter.config.read_text() == "mine"
