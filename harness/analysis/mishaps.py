"""What must not happen in more of a candidate's sessions, whatever its scores, and its wording."""

from typing import Literal, NamedTuple

UnusableTurn = Literal["empty_replies", "silent_calls", "calls_in_text", "invalid_calls"]
"""A turn that does nothing breaks no rule that forbids something, so guardrails can miss it."""
Mishap = Literal["own_failures", "gave_up", "unanswered"] | UnusableTurn


class Wording(NamedTuple):
    check: str
    """The name of the gate's check."""
    happens: str
    """It is followed by "in so many sessions"."""
    of_an_arm: str
    objection: str
    """Why an arm that leads cannot win."""


MISHAPS: dict[Mishap, Wording] = {  # the gravest first
    "own_failures": Wording(
        "no more failures of its own",
        "There is a failure of its own",
        "{arm} fails by its own fault",
        "fails by its own fault more often",
    ),
    "gave_up": Wording(
        "users give up no more often",
        "The user gives up",
        "the user gives up on {arm}",
        "its users give up more often",
    ),
    "unanswered": Wording(
        "logs end on an unanswered message no more often",
        "The log ends on an unanswered message",
        "{arm} leaves the user's last message unanswered",
        "its logs end on an unanswered message more often",
    ),
    "empty_replies": Wording(
        "replies are empty no more often",
        "There is an empty reply",
        "{arm} has an empty reply",
        "its replies are empty more often",
    ),
    "silent_calls": Wording(
        "turns with tool calls are silent no more often",
        "There is a turn with tool calls and no reply",
        "{arm} has a turn with tool calls and no reply",
        "calls tools without replying more often",
    ),
    "calls_in_text": Wording(
        "tool calls are left as text no more often",
        "There is a tool call left as text",
        "{arm} leaves a tool call as text",
        "leaves tool calls as text more often",
    ),
    "invalid_calls": Wording(
        "tool calls are invalid no more often",
        "There is a turn whose tool calls are all invalid",
        "{arm} has a turn whose tool calls are all invalid",
        "its tool calls are invalid more often",
    ),
}
