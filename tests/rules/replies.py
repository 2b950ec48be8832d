def call(name, **arguments):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}}]}


def own_call(name, result=None, **arguments):
    """A call that the agent ran by itself, its result, and a reply."""
    asked = {"tool_calls": [{"id": "1", "function": {"name": name, "arguments": arguments}}]}
    return [
        asked,
        {"role": "tool", "tool_call_id": "1", "content": "ok", **(result or {})},
        "Done.",
    ]


def adherence(project):
    return project.table("scores", metric="adherence")["value"].to_list()


def named(**rule):
    return {"name": "rule", **rule}
