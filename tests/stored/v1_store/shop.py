import harness


@harness.tool
def add(amount: int, state: dict) -> int:
    """Add to the basket."""
    state["total"] = state.get("total", 0) + amount
    return state["total"]
