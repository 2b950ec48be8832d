"""Infers what the user wants and how they write, for whoever plays them."""

from collections.abc import Sequence

from harness.core.case import Brief
from harness.core.errors import ContextOverflowError, RequestRefusedError
from harness.core.messages import Message, message, spoken
from harness.models.calls import Calls
from harness.models.chat import Request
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

_LONGEST_FIELD = 300
_FIELDS = ("goal", "persona", "style")
_SCHEMA = {
    "type": "object",
    "properties": {name: {"type": "string"} for name in _FIELDS},
    "required": list(_FIELDS),
    "additionalProperties": False,
}


async def infer_brief(judge: Judge, history: Sequence[Message], calls: Calls) -> Brief | None:
    """`history` ends at the cutoff: the simulator would pass any later fact on to the arm."""
    for attempt in range(ATTEMPTS):
        asked = transcript(spoken(history)) + QUESTION + " Give only the JSON." * attempt
        messages = [message("system", INSTRUCTIONS), message("user", asked)]
        request = Request(messages, schema=_SCHEMA if judge.takes_schema else None)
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
