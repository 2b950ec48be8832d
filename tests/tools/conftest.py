import pytest

BOT = """
import json

def reply(messages):
    '''Makes the calls that the user's message lists as JSON, and then repeats their results.'''
    at = max(n for n, each in enumerate(messages) if each["role"] == "user")
    wanted, results = json.loads(messages[at]["content"]), messages[at + 2 :: 2]
    if len(results) == len(wanted):
        return "Results: " + " | ".join(each["content"] for each in results)
    name, arguments = wanted[len(results)]
    return {"tool_calls": [{"function": {"name": name, "arguments": json.dumps(arguments)}}]}

def crash(messages):
    raise RuntimeError("broken")

def list_tools(messages, tools):
    return " ".join(each["function"]["name"] for each in tools)
"""


@pytest.fixture
def shop(project):
    """Two identical agents that make the calls they are told to, with no model."""
    project.write("bot.py", BOT)
    arms = {name: {"agent": "bot:reply"} for name in "ab"}
    return project.configure(arms=arms, user=None, judge=None, depth=0)
