"""Infers what the user wants and how they write, for whoever plays them."""

from collections.abc import Sequence

from harness.core.case import Brief
from harness.core.errors import ContextOverflowError, RequestRefusedError
from harness.core.messages import Message, message, spoken
from harness.models.calls import Calls
from harness.scoring.judge import ATTEMPTS, Judge
from harness.scoring.judge_parsing import InvalidVerdictError, json_object
from harness.scoring.transcript import HOW_TO_READ, transcript
from harness.store.journal import CallKey

INSTRUCTIONS = f"""\
You brief an actor who will go on as the user of this conversation. Use only what the conversation \
shows, and invent no facts. {HOW_TO_READ}"""
QUESTION = """\
Describe the user in JSON, with one short sentence each: {"goal": "<what they want from this \
conversation>", "persona": "<who they seem to be>", "style": "<how they write>"}"""

_ONCE_MORE = " Give only the JSON."  # added once for each retry, so that the answer can differ
_LONGEST_FIELD = 300
_FIELDS = {name: {"type": "string"} for name in ("goal", "persona", "style")}


async def infer_brief(judge: Judge, history: Sequence[Message], calls: Calls) -> Brief | None:
    """Ask for a brief. `history` ends at the cutoff, or later facts would reach the arm."""
    for attempt in range(ATTEMPTS):
        asked = transcript(spoken(history)) + QUESTION + _ONCE_MORE * attempt
        messages = [message("system", INSTRUCTIONS), message("user", asked)]
        request = judge.json_request(messages, _FIELDS)
        try:
            key = CallKey(len(history), "judge", "brief", attempt)
            found = json_object((await calls.ask(judge.model.model, key, request)).text)
        except InvalidVerdictError:
            continue
        except (ContextOverflowError, RequestRefusedError):
            return None
        texts = {name: found[name] for name in _FIELDS if isinstance(found.get(name), str)}
        if texts.get("goal", "").strip():
            return Brief.model_validate({k: v.strip()[:_LONGEST_FIELD] for k, v in texts.items()})
    return None
