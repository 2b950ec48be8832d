"""The samples in docs/agents.md and docs/tools.md run as they are printed."""

import re
from pathlib import Path

import pytest
import yaml
from aiohttp import web

import harness
from tests.support.server import Server

DOCS = Path(__file__).parents[2] / "docs"
TEXT = (DOCS / "agents.md").read_text() + (DOCS / "tools.md").read_text()


@pytest.fixture
def shop(project):
    for language, sample in re.findall(r"```(\w+)\n(.*?)```", TEXT, re.DOTALL):
        name = re.match(r"# (\S+)\n", sample)
        assert name, f"a {language} sample does not start with its file's name"
        project.write(name[1], sample)
    project.settings = yaml.safe_load(project.path.read_text())
    return project


def test_the_project_records_and_replays(shop):
    for name, record in (("recorded", True), ("replayed", False)):
        arm = shop.run(name, record=record).arms["mine"]
        assert arm.session_end_reason == {"goal_satisfied": 1}
        assert len(arm.per_turn) == 3  # the correction is skipped
        assert arm.metrics["adherence"].mean == arm.metrics["brief"].mean == 1


@pytest.mark.parametrize("name", ["bot.py", "own_tools.py", "styled.py", "deployed.py"])
def test_each_way_to_bring_an_agent_takes_under_ten_lines(shop, name):
    assert len((shop.folder / name).read_text().splitlines()) < 10


def test_a_class_reports_its_own_tool_calls(shop):
    shop.configure(arms={"mine": {"agent": "own_tools:Bot"}}, cassettes=None)
    arm = shop.run().arms["mine"]
    assert arm.session_end_reason == {"script_ended": 1}
    assert arm.efficiency.median_tool_calls_per_session == 4
    assert arm.efficiency.user_corrections_per_session == 1


def test_an_agent_takes_params_and_reports_usage(shop):
    arm = harness.load_config(shop.folder / "arms.yaml").arms["brief"]
    shop.configure(arms={"mine": arm.model_dump()}, cassettes=None)
    assert shop.run().arms["mine"].efficiency.cost.median == pytest.approx(1896e-6)


def test_a_deployed_agent_is_asked_again_after_an_outage(shop):
    answers = iter([web.Response(status=503)])

    class Deployed(Server):
        async def _chat(self, request):
            text = f"You said: {(await request.json())['messages'][-1]['content']}"
            return next(answers, web.json_response({"reply": text}))

    with Deployed() as api:
        arm = {"agent": "deployed:reply", "params": {"url": f"{api.url}/chat/completions"}}
        shop.configure(arms={"mine": arm}, cassettes=None).run()
    assert shop.session()["end_reason"] == "script_ended"
    assert shop.session()["messages"][1]["content"] == "You said: I'd like some tea."


def test_a_script_hands_over_and_a_model_cassette_replays_it(shop, server):
    shop.configure(
        suite="simulated.yaml",
        user=server.role("user"),
        judge=server.role("judge"),
        cassettes={"tools": "tools.jsonl", "models": "models.jsonl"},
    )
    shop.run("recorded", record=True)
    scores, requests = shop.table("scores"), len(server.requests)
    assert server.calls("user")
    shop.run("replayed")
    assert shop.table("scores").equals(scores)
    assert len(server.requests) == requests


def test_declared_tools_and_an_environment_run_side_by_side(shop):
    shop.write(
        "payer.py",
        """
        def call(name, **arguments):
            return {"tool_calls": [{"name": name, "arguments": arguments}]}

        def reply(messages):
            steps = call("in_stock", item="tea"), call("pay", amount=3), "Paid."
            return steps[len(messages) // 2]
        """,
    )
    goal = [{"called": "in_stock"}, {"state": "balance", "equals": 5}]
    case = {"id": "c", "opening": "Tea.", "metadata": {"balance": 2}, "goal": goal}
    settings = {"tools": "declared", "environment": "till:Till", "cassettes": None, "depth": 0}
    shop.configure([case], suite="suite.jsonl", arms={"a": {"agent": "payer:reply"}}, **settings)
    shop.run()
    assert shop.session()["completed"]
    assert harness.load_config(shop.folder / "mcp.yaml").mcp.command == ("python", "server.py")
