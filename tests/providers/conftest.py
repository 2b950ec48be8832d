import pytest

TOOLS = '''
import harness

@harness.tool(strict=True)
def look_up(order: int = 7, note: str | None = None) -> str:
    """Look up an order."""
    return "On its way."
'''


@pytest.fixture
def with_tools(project):
    project.write("shop.py", TOOLS)
    return project.configure(tools="shop")


@pytest.fixture
def logged_calls():
    """A case as logs have it: a long id, an id used twice, and parallel calls in two messages."""

    def call(call_id):
        function = {"name": "look_up", "arguments": "{}"}
        calls = [{"id": call_id, "type": "function", "function": function}]
        return {"role": "assistant", "content": "", "tool_calls": calls}

    def result(call_id):
        return {"role": "tool", "tool_call_id": call_id, "content": "Late."}

    long = "functions.look_up:" + "0" * 40
    messages = [
        {"role": "system", "content": "Be kind."},
        {"role": "assistant", "content": "Welcome."},
        {"role": "user", "content": "Case 0: where is it?"},
        *(call(long), call("call_1"), result(long), result("call_1")),
        *(call("call_1"), result("call_1")),
        {"role": "assistant", "content": "It is late."},
        {"role": "user", "content": "And now?"},
    ]
    return {"id": "c0", "messages": messages, "user": {"goal": "Find it"}}
