"""Tells what a server's failure means. Gateways pass on each other's words, so the wordings of
all providers are known to every protocol."""

import re

from harness.core import jsonio
from harness.core.errors import (
    BlockedError,
    CallError,
    ContextOverflowError,
    OutputBlockedError,
    RequestRefusedError,
)


class TransientError(CallError):
    """A failure that may be gone in a moment, so the call is retried."""

    retry_after = 0.0
    seconds = 0.0
    """What the model took before it failed, as when it ran past its timeout."""


class AccessError(CallError):
    """A wrong address, name or key: not the request's fault, and no use retrying."""


class QuotaError(CallError):
    """The account has no credit left, so every later call would fail too."""


class RoleOrderError(RequestRefusedError):
    """The chat template does not take these roles in this order."""


_OVERFLOW = re.compile(
    r"maximum (context|model|prompt|input) length|context.length.exceeded|exceed.context.size"
    r"|context window|(prompt|input) (is )?too long|max_tokens must be at least 1"
    r"|(longer|greater) than the (model's )?context|range of input length"
    r"|exceeds? (the )?(available )?context (limit|size|length)|exceeded model token limit"
    r"|exceeds the maximum (number of tokens|allowed (input )?length)"
    r"|reduce the length of the messages|`inputs` (tokens \+|must have less than)"
    r'|"param": ?"input_(tokens|text)"',
    re.IGNORECASE,
)
_WRONG_ROLE_ORDER = re.compile(
    r"alternate|system (role|message|prompt)|must (start|begin)|first (non-system )?message"
    r"|successive|consecutive|role .?.system.?. after role",
    re.IGNORECASE,
)
_UNPARSABLE_OUTPUT = re.compile(
    r"tool_use_failed|failed_generation|(error parsing|failed to parse) tool call"
    r"|invalid sequence as part of tool.?use",
    re.IGNORECASE,
)
_CONTENT_FILTER = re.compile(
    r"content.?(filter|policy|management policy|exists risk)|ResponsibleAIPolicyViolation"
    r"|data.?inspection.?failed|violating our usage polic|input was flagged",
    re.IGNORECASE,
)
_ABOUT_THE_OUTPUT = re.compile(
    r'"param": ?"(completion|output|response)"|generated (content|text|output)'
    r"|\b(output|completion|response|reply) (was |data )?(blocked|filtered|flagged|may contain)"
    r"(?! due to the prompt)",
    re.IGNORECASE,
)
# Not "exceeded your current quota", which Gemini also says of its limit for each minute.
_NO_CREDIT = re.compile(
    r"insufficient_quota|billing_hard_limit_reached|exceeded_current_quota_error"
    r"|Your credit balance is too low|reached your specified (workspace )?API usage limits"
    r'|"quotaId": ?"\w*PerDay'
)
_STATUS_OF_CODE = {
    "insufficient_quota": 402,
    "context_length_exceeded": 400,
    "invalid_prompt": 400,
    "invalid_request_error": 400,
    "content_filter": 400,
}


def error_kind(status: int, said: str) -> type[CallError]:
    """Classify a failure. Status 0 is no answer, and 200 an answer that could not be read."""
    # These come first, since they may quote the model, whose words could match anything.
    if status in (400, 422, 424, 500) and _UNPARSABLE_OUTPUT.search(said):
        return OutputBlockedError
    if status in (400, 403, 422, 451) and _CONTENT_FILTER.search(said):
        return OutputBlockedError if _ABOUT_THE_OUTPUT.search(said) else BlockedError
    if status == 402 or (status in (400, 403, 429) and _NO_CREDIT.search(said)):
        return QuotaError
    if status in (400, 413, 422, 500):
        if _OVERFLOW.search(said):
            return ContextOverflowError
        if _WRONG_ROLE_ORDER.search(said):
            return RoleOrderError
    if status in (0, 200, 408, 409, 429) or status >= 500:
        return TransientError
    # OpenAI refuses logprobs with 403.
    return RequestRefusedError if status in (400, 413, 422) or "logprobs" in said else AccessError


def error_inside(body: bytes) -> tuple[int, bytes]:
    """The status and the text of an error that came inside a 200, or else 200 and the body."""
    try:
        fields = jsonio.loads(body)
        error = fields.get("error") or fields["choices"][0]["error"]
        code = str(error.get("code") or error.get("type"))
    except (ValueError, LookupError, TypeError, AttributeError):
        return 200, body
    is_a_status = re.fullmatch(r"[45]\d\d", code)
    return int(code) if is_a_status else _STATUS_OF_CODE.get(code, 200), jsonio.dumps(error)
