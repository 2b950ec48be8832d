"""A session, and the scores and usage that belong to it.

Each field of `Session`, `Turn`, `Score` and `Usage` is a column of a run's tables. A new one needs
a default, which is what runs that were stored before it have.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Any, Literal, NamedTuple, Self

from harness.core.errors import CallFailure
from harness.core.messages import Message, reply_text


class EndReason(StrEnum):
    MAX_TURNS = "max_turns"
    GOAL_SATISFIED = "goal_satisfied"
    USER_ENDED = "user_ended"
    USER_GAVE_UP = "user_gave_up"
    SCRIPT_ENDED = "script_ended"
    LOG_ENDED = "log_ended"
    STALL = "stall"
    """Only in stored runs, as is `user_repeated`: to repeat oneself ends no session."""

    USER_BLANK = "user_blank"
    USER_CUT_OFF = "user_cut_off"
    USER_REPEATED = "user_repeated"
    USER_WROTE_BOTH_SIDES = "user_wrote_both_sides"

    ARM_CONTEXT_OVERFLOW = "arm_context_overflow"
    USER_CONTEXT_OVERFLOW = "user_context_overflow"
    JUDGE_CONTEXT_OVERFLOW = "judge_context_overflow"
    USER_BLOCKED = "user_blocked"
    """A content filter stopped the simulator, or text that the arm did not write."""

    ARM_ERROR = "arm_error"
    ARM_OUTPUT_REFUSED = "arm_output_refused"
    """A server refused, or its filter blocked, what the arm itself had written."""
    ARM_TIMEOUT = "arm_timeout"
    TOOL_LOOP = "tool_loop"

    SERVER_ERROR = "server_error"
    CASSETTE_MISS = "cassette_miss"
    CHECK_ERROR = "check_error"
    USER_ERROR = "user_error"
    """A function that plays the user raised, hung, or returned no text."""

    SKIPPED = "skipped"


ARM_FAULTS = frozenset(
    {
        EndReason.ARM_ERROR,
        EndReason.ARM_TIMEOUT,
        EndReason.TOOL_LOOP,
        EndReason.ARM_CONTEXT_OVERFLOW,
        EndReason.ARM_OUTPUT_REFUSED,
    }
)
SIMULATOR_FAULTS = frozenset(
    {
        EndReason.USER_BLANK,
        EndReason.USER_CUT_OFF,
        EndReason.USER_REPEATED,
        EndReason.USER_WROTE_BOTH_SIDES,
        EndReason.USER_CONTEXT_OVERFLOW,
        EndReason.USER_BLOCKED,
    }
)
EXCLUSIONS = frozenset(
    {EndReason.SERVER_ERROR, EndReason.CASSETTE_MISS, EndReason.CHECK_ERROR, EndReason.USER_ERROR}
)

ADHERENCE = "adherence"
BROKE = "broke: "
"""Opens the reason of a turn that broke constraints. Their names follow, with commas between."""

BULKY = "bulky"
"""Marks a field whose column analysis does not load."""

ScoreFailure = CallFailure | Literal["invalid_verdict", "check_error"]
"""`blocked` is for a turn that the judge's server would not let it read or answer."""
Outcome = Literal["scored", "arm_failed", "excluded", "skipped"]


class SessionKey(NamedTuple):
    arm: str
    case_id: str
    repeat: int


@dataclass(frozen=True, slots=True)
class Turn:
    """One finished reply of the arm, with the tool calls on the way to it."""

    start: int
    end: int
    """`messages[start:end]` are the arm's messages, and `messages[start - 1]` is the user's."""
    completed: bool | None = None
    """Whether the goal held after this turn."""
    bad_tool_calls: int = 0
    correction: bool = False
    """Whether the user's message corrected the arm."""
    reasoning: Annotated[str | None, BULKY] = None
    state: Annotated[str | None, BULKY] = None
    """The tools' state afterwards, as JSON, unless it is large."""
    metadata: Annotated[str | None, BULKY] = None
    """The other fields of an imported reply, such as a person's rating, as JSON."""
    state_changes: Annotated[str | None, BULKY] = None
    """For a large state, the JSON Patch from the state before the turn."""
    tool_arguments: Annotated[str | None, BULKY] = None
    """As JSON, the arguments that a tool ran with, if they are not those sent: by call id, or for
    an agent's own call by the position of its message and its own in that, as `4.0`."""
    call_in_text: bool = False
    """Whether the reply holds a tool call that nothing parsed, so that it did not run."""
    latency: float | None = field(default=None, compare=False)
    """The seconds that the arm's steps took, unless any of them was not timed in this run."""
    missed_goal: str | None = None
    """The first rule of the goal that did not hold after this turn."""
    unseen_calls: str | None = None
    """Why the arm may have made tool calls that are not among its messages."""
    overlaps: Annotated[str | None, BULKY] = None
    """As JSON, pairs of positions in `messages`: the first's calls began while the second's ran."""


@dataclass(frozen=True, slots=True)
class Session:
    """One arm on one case in one repeat."""

    arm: str
    case_id: str
    repeat: int
    messages: Annotated[list[Message], BULKY]
    history_length: int
    """How many of the messages are the case's own."""
    turns: list[Turn]
    end_reason: EndReason
    end_turn: int
    """The turn in which the end reason arose: the last one, or the one that did not finish."""
    completed: bool | None = None
    error: str | None = None
    rule_targets: str | None = None
    """Which tools, arguments and paths the session had, and its rules looked for in vain."""

    @property
    def key(self) -> SessionKey:
        return SessionKey(self.arm, self.case_id, self.repeat)

    @property
    def is_scorable(self) -> bool:
        """An excluded session is in no comparison, so scoring it would be wasted."""
        return bool(self.turns) and self.end_reason not in EXCLUSIONS

    def reply(self, turn: int) -> str:
        return reply_text(self.messages[self.turns[turn].start : self.turns[turn].end])


@dataclass(frozen=True, slots=True)
class Score:
    turn: int
    metric: str
    value: float | None
    error: ScoreFailure | None = None
    reason: Annotated[str | None, BULKY] = None
    """The judge's reason, the broken constraints, or what went wrong."""
    distribution: Annotated[list[float] | None, BULKY] = None
    """The judge's probability for each point of the scale, from the lowest."""
    truncated: bool = False
    """Whether the oldest context was dropped to fit the scorer."""
    mass: Annotated[float | None, BULKY] = None
    """How much of the judge's probability was on the scale, before `distribution` was scaled."""
    raw_value: float | None = None
    """The judge's own score, where a calibration gave the `value`."""
    read_tool_uses: bool = False
    """Whether a user's function read the tool calls to give it."""

    @property
    def uncalibrated(self) -> float | None:
        return self.value if self.raw_value is None else self.raw_value


@dataclass(frozen=True, slots=True)
class Usage:
    """One model call."""

    turn: int
    role: str
    finish_reason: str
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int
    latency: float | None = field(default=None, compare=False)
    """In seconds. A call that was replayed or reused has none."""
    cost: float | None = None
    """The tokens at the role's `price`, or else what an agent reported."""
    reused: bool = False
    """Whether another arm or an earlier run paid for the call."""
    cache_write_tokens: int = 0
    """Those of the prompt's tokens that the provider charged for putting in its cache."""


@dataclass(frozen=True, slots=True)
class ScoredSession:
    session: Session
    scores: list[Score] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)

    @classmethod
    def from_json(cls, result: dict[str, Any]) -> Self:
        """Read one as the journal gives it back."""
        session = result["session"]
        turns, reason = [Turn(**each) for each in session["turns"]], session["end_reason"]
        return cls(
            Session(**session | {"turns": turns, "end_reason": EndReason(reason)}),
            [Score(**each) for each in result["scores"]],
            [Usage(**each) for each in result["usage"]],
        )

    @property
    def retryable(self) -> bool:
        """Whether it met a failure that may be gone the next time."""
        causes = self.session.end_reason, *(score.error for score in self.scores)
        return not EXCLUSIONS.isdisjoint(causes)
