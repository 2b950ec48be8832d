"""What must not happen in more of a candidate's sessions, whatever its scores, and its wording."""

from typing import Literal, NamedTuple

UnusableTurn = Literal["empty_replies", "no_answers", "calls_in_text", "invalid_calls"]
"""A turn that does nothing breaks no rule that forbids something, so guardrails can miss it."""
Mishap = Literal["own_failures", "gave_up"] | UnusableTurn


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
    "empty_replies": Wording(
        "replies are empty no more often",
        "There is an empty reply",
        "{arm} has an empty reply",
        "its replies are empty more often",
    ),
    "no_answers": Wording(
        "turns end without an answer no more often",
        'There is silence after a tool call, or a reply such as "None",',
        '{arm} is silent after a tool call, or gives a reply such as "None",',
        "ends turns without an answer more often",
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
