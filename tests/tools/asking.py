import json


def ask(*calls):
    """A message on which the test agent makes these calls: each a name, or one with arguments."""
    return json.dumps([[call, {}] if isinstance(call, str) else call for call in calls])


def logged(name, arguments, result):
    """An earlier exchange, in which a tool was called."""
    function = {"name": name, "arguments": json.dumps(arguments)}
    return [
        {"role": "user", "content": "Hello."},
        {"role": "assistant", "tool_calls": [{"id": "1", "function": function}]},
        {"role": "tool", "tool_call_id": "1", "content": result},
        {"role": "assistant", "content": "Done."},
    ]


def replies(project):
    return [messages[-1]["content"] for messages in project.table("sessions")["messages"]]
