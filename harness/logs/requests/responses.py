"""Requests of the Responses API, which name the response that they continue."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from harness.logs.payloads import decoded, value_at
from harness.logs.requests.joining import REPLACED
from harness.logs.requests.request import Request

_NOT_LOGGED = "requests continue a response that is not in the log"


def response_ids(fields: Mapping[str, Any], response: Any) -> tuple[str | None, str | None]:
    """The id of a record's response, and that of the response which it continues."""
    response = decoded(response)
    own = value_at(response, "id") if value_at(response, "output") else fields.get("response_id")
    previous = fields.get("previous_response_id") or value_at(response, "previous_response_id")
    return _as_id(own), _as_id(previous)


def _as_id(value: Any) -> str | None:
    return value if value and isinstance(value, str) else None


def in_linked_order(requests: list[Request], notes: Counter[str]) -> list[Request]:
    """Each request after the one that it continues. Of several branches, the latest stays."""
    if not any(each.previous_id for each in requests):
        return requests
    logged = {each.response_id: each for each in requests if each.response_id}
    notes[_NOT_LOGGED] += len({each.previous_id for each in requests} - logged.keys() - {None})
    following: dict[str, Request] = {}
    step: Request | None
    for step in reversed(requests):
        while step and step.previous_id and step.previous_id not in following:
            following[step.previous_id] = step
            step = logged.get(step.previous_id)
    ordered: dict[Request, None] = {}
    for first in (each for each in requests if each.previous_id not in logged):
        step = first
        while step and step not in ordered:
            ordered[step] = None
            step = following.get(step.response_id or "")
    if not ordered:  # the ids run in a circle
        return requests
    notes[REPLACED] += sum(bool(each.turns) for each in requests if each not in ordered)
    return list(ordered)
