"""Replays tau-bench's published airline trajectories, and compares the rewards.

    python -m scripts.replay_tau_bench CHECKOUT/historical_trajectories/gpt-4o-airline.json

It needs sierra-research/tau-bench installed. A scripted server plays both the arm and the simulated
user from the file. The tools and the database are tau-bench's own.
"""

import json
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import polars as pl

import harness
from harness.core.copy_on_read import private_copy
from tests.support.server import Server, completion

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

from tau_bench.envs.airline.data import load_data
from tau_bench.envs.airline.tools import ALL_TOOLS

TOOLS = {tool.get_info()["function"]["name"]: tool for tool in ALL_TOOLS}
DATABASE = load_data()


def invoke(data: dict[str, Any], name: str, arguments: dict[str, Any]) -> str:
    try:
        return TOOLS[name].invoke(data=data, **arguments)
    except Exception as error:
        return f"Error: {error}"


class Airline:
    declarations = [tool.get_info() for tool in ALL_TOOLS]

    def __init__(self, case: Any) -> None:
        self._task = case.metadata
        self._data, self._wanted = private_copy(DATABASE), private_copy(DATABASE)
        for action in self._task["actions"]:
            invoke(self._wanted, action["name"], action["kwargs"])

    def call_tool(self, name: str, arguments: dict[str, Any]) -> str:
        return invoke(self._data, name, arguments)

    def reward(self, messages: list[harness.Message]) -> float:
        replies = (m for m in messages if m["role"] == "assistant" and "tool_calls" not in m)
        said = [each["content"].lower().replace(",", "") for each in replies]
        is_told = all(any(fact.lower() in s for s in said) for fact in self._task["outputs"])
        return float(is_told and self._data == self._wanted)


def respond(trajectories: list[dict[str, Any]], body: dict[str, Any]) -> Any:
    """The next message of the role that is asked, in the trajectory that the prompt numbers."""
    if not (number := re.search(r"Trajectory (\d+)", body["messages"][0]["content"])):
        return None
    recorded = [m for m in trajectories[int(number[1])]["traj"] if m["role"] == body["model"]]
    position = sum(each["role"] == "assistant" for each in body["messages"])
    if position >= len(recorded):
        return "[END]" if body["model"] == "user" else "Goodbye."
    said = recorded[position]
    return "[END]" if "###STOP###" in (said["content"] or "") else completion(said)


def main(path: Path) -> None:
    trajectories = json.loads(path.read_text())
    cases = [
        {
            "id": number,
            "messages": [{"role": "system", "content": f"Trajectory {number}"}],
            "user": {"goal": f"Trajectory {number}"},
            "metadata": each["info"]["task"],
        }
        for number, each in enumerate(trajectories)
    ]
    with tempfile.TemporaryDirectory() as temporary, Server() as server:
        folder = Path(temporary)
        (folder / "suite.json").write_text(json.dumps(cases))
        server.respond = lambda body: respond(trajectories, body)
        config = harness.Config(
            folder=folder,
            suite="suite.json",
            depth=100,
            environment={"python": "scripts.replay_tau_bench:Airline", "concurrency": 4},
            goal={"state": "reward", "at_least": 1},
            arms={"replay": server.role("assistant", max_steps=100)},
            user=server.role("user"),
        )
        sessions = pl.read_parquet(harness.run(config, folder / "run").run / "sessions.parquet")
    rows = sessions.select("case_id", "completed", "end_reason").rows()
    differing = [row for row in rows if row[1] != trajectories[int(row[0])]["reward"]]
    print(f"{len(rows) - len(differing)} of {len(rows)} have the published reward.", *differing)
    print(dict(sessions["end_reason"].value_counts().rows()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
