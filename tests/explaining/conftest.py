import sys

import pytest

from harness.cli.app import run_command

SHOP = """
import harness

@harness.tool
def refund(order: int, state: dict) -> str:
    '''Refunds an order.'''
    state["refunded"] = order
    return "done"

def reply(messages, params):
    said = messages[-1]
    if said["role"] == "tool":
        return "It is refunded."
    number = int(messages[0]["content"].split()[-1])
    if params.get("broken") and number % 4 == 0:
        raise KeyError(f"order {number} \\x1b[31m<b>")
    if "Refund" in said["content"] and not (params.get("broken") and number % 4 == 1):
        function = {"name": "refund", "arguments": '{"order": %d}' % number}
        call = {"id": "1", "type": "function", "function": function}
        return {"role": "assistant", "content": "", "tool_calls": [call]}
    is_rude = params.get("broken") and said["content"] == "Thanks."
    return "Go away.\\x1b[2J\\nuser       fake" if is_rude else "Gladly."
"""


@pytest.fixture
def shop(project):
    """`new` crashes in a quarter of the cases, refunds nothing in another, and ends rudely."""
    project.write("shop.py", SHOP)
    cases = [
        {
            "id": f"c{n}",
            "opening": f"Refund order {n}",
            "user": {"script": ["Thanks."]},
            "goal": {"called": "refund"},
            "constraints": [{"name": "polite", "never_says": "Go away", "from_turn": 1}],
        }
        for n in range(12)
    ]
    arms = {"old": {"agent": "shop:reply"}, "new": {"agent": "shop:reply", "params": {"broken": 1}}}
    gate = {"guardrails": [{"metric": "completion", "margin": 0.05}]}
    return project.configure(cases, arms=arms, tools="shop", user=None, judge=None, gate=gate)


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs a command in the project's folder, and gives its exit code, output and messages."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["harness", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            run_command()
        return stop.value.code, *capsys.readouterr()

    return call
