"""A dry run says what the command then pays for."""

import json

import pytest
from typer.testing import CliRunner

import harness
from harness.cli.app import app
from tests.reuse.nights import criterion
from tests.support.projects import simple_cases


def test_a_run(nights):
    project, price = nights.project, {"input": 1000, "output": 2000}
    nights.rubric(criterion("kind"))
    nights.server.respond = lambda body: (
        "[GIVE UP] Bye." if body["model"] == "user" and "Case 1" in str(body) else None
    )
    nights.run()
    nights.rubric(criterion("kind"), criterion("brief"))
    project.configure(simple_cases(5), arms=nights.arms("a", "b", price=price), depth=3)

    assert nights.paid(lambda: harness.dry_run(project.path)) == {}
    estimate = nights.result
    assert estimate.new == nights.run()
    assert estimate.reused == {role: used.reused for role, used in nights.result.tokens.items()}
    assert estimate.cost == pytest.approx(nights.result.tokens["arm"].spent)
    assert harness.dry_run(project.path).new == {}
    assert harness.dry_run(project.path, fresh=True).reused == {}
    assert harness.dry_run(project.path, seed=1).reused == {}


@pytest.mark.parametrize("change", [{}, {"system_prompt": "Be brief."}])
def test_a_night_on_which_the_pinned_arm_plays_new_cases(nights, change):
    project, price = nights.project, {"input": 1000, "output": 2000}
    project.configure(arms=nights.arms("a", price=price))
    nights.run()
    harness.pin(project.out)
    project.configure(simple_cases(5), arms=nights.arms("a", price=price, **change))
    estimate = harness.dry_run(project.path)
    assert estimate.new == nights.run()
    assert estimate.cost == pytest.approx(0.02 * estimate.new["arm"])
    assert harness.dry_run(project.path).new == {}


def dry(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--dry-run", "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_noise_and_a_rescore(nights):
    project = nights.project.configure(arms=nights.arms("a"))
    nights.rubric(criterion("kind"))
    nights.run()
    harness.pin(project.out)
    estimate = dry("noise", project.path, "--reruns", 2)
    assert estimate["new"] == nights.paid(lambda: harness.noise(project.path, reruns=2))

    nights.rubric(criterion("kind"), criterion("brief"))
    out = project.folder / "runs" / "again"
    estimate = dry("rescore", project.out, "--config", project.path, "--out", out, "--baseline")
    assert not out.exists()
    paid = nights.paid(lambda: harness.rescore(project.out, project.path, out, baseline=True))
    assert estimate["new"] == estimate["reused"] == paid


def test_a_curation_and_a_check_of_fidelity(nights):
    project, log = nights.project, nights.project.folder / "log.jsonl"
    options = ["--config", project.path, "--top-k", 5]

    def write(*topics):
        said = ("user", "assistant") * 2
        chats = (
            {"id": t, "messages": [{"role": r, "content": f"{t} {n}"} for n, r in enumerate(said)]}
            for t in topics
        )
        log.write_text("".join(json.dumps(chat) + "\n" for chat in chats))

    write("Plan a trip to Porto", "Why does my loop never end")
    harness.curate_suite(log, project.path, 5, project.folder / "first.jsonl")
    write("Plan a trip to Porto", "Why does my loop never end", "Write a toast for my sister")
    calls = dry("curate", log, *options)["calls"]
    assert (calls["new"], calls["reused"]) == ({"judge": 15}, {"judge": 30})
    assert dry("fidelity", log, *options[:2])["calls"]["new"] == {"user": 200, "judge": 200}
