"""What `HttpModel` needs to know of a wire format, and what all the formats share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from harness.core import jsonio
from harness.core.config.model import ModelSpec
from harness.core.errors import InputError
from harness.core.messages import Message
from harness.models.chat import Alternatives, ModelInfo, Reply, Request
from harness.models.endpoint import Endpoint
from harness.models.thinking import without_thinking

Fields = dict[str, Any]

TOP_LOGPROBS = 20  # the most that vLLM and OpenAI give
ROOM_FOR_A_PREAMBLE = 16  # tokens, where nothing holds the answer to the choices
_MOST_TOKENS = 100_000_000  # far above any model's context
_LIST_ALL_THEY_SERVE = ("vllm", "llamacpp")
_WRONG_FORM_OF_ID = re.compile(
    r"tool.?(call|use)s?\S{0,5}.?id\b.{0,120}(must be|length|too long|pattern)", re.IGNORECASE
)


class WireProtocol(ABC):
    """One role's use of a format. It remembers what it learns of the server."""

    path: ClassVar[str]
    """Where requests go, below the `base_url`."""
    reply_name: ClassVar[str]
    """What a reply is called in error messages."""
    own_defaults: ClassVar[tuple[str, ...]]
    """Fields that it sends unasked, and can do without."""

    def __init__(self, spec: ModelSpec, api_key: str | None, variables: Mapping[str, str]) -> None:
        self.spec = spec
        headers, self._extra_body = spec.filled_in(variables)
        self._extra_body_without_thinking = without_thinking(self._extra_body)
        usual = {"Content-Type": "application/json", **self._usual_headers(api_key)}
        given = {name.lower() for name in headers}
        self.headers = {k: v for k, v in usual.items() if k.lower() not in given} | headers
        self._is_vllm = False
        self._context: int | None = None
        self._takes_its_own_ids = True

    @property
    def defaults(self) -> list[str]:
        """The fields that are sent although the config does not ask for them."""
        spec = self.spec
        is_default = spec.temperature is not None and "temperature" not in spec.model_fields_set
        names = [*self.own_defaults, *(["temperature"] if is_default else [])]
        return [name for name in names if name not in spec.extra_body]

    def request_body(self, request: Request, seed: int, dropped: Collection[str]) -> bytes:
        """Write a request, without the defaults that are `dropped`."""
        spec = self.spec
        body: Fields = {"model": spec.model, "temperature": spec.temperature, "top_p": spec.top_p}
        body |= self._fields(request, seed, request.max_tokens or spec.max_tokens, dropped)
        if "temperature" in dropped:
            del body["temperature"]
        has_template = spec.api == "chat" or self._is_vllm
        skips_thinking = request.skip_thinking and has_template
        extra_body = self._extra_body_without_thinking if skips_thinking else self._extra_body
        for name, value in extra_body.items():
            body[name] = _merged(body.get(name), value) if name in _SHARED_FIELDS else value
        if request.messages[-1]["role"] in ("tool", "assistant") or not request.tools:
            body.pop("tool_choice", None)  # a call that is forced at every step would never end
        return jsonio.dumps({key: value for key, value in body.items() if value is not None})

    def parse_reply(self, body: bytes, request: Request) -> Reply:
        """Read a reply, or raise a `ValueError` for anything that is not a finished one."""
        try:
            return self._reply(jsonio.loads(body), request)
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"not a {self.reply_name}") from error

    def adapt(self, refusal: str) -> None:
        """Write later requests in another way, if the refusal asks for one that means the same."""
        if _WRONG_FORM_OF_ID.search(refusal):
            self._takes_its_own_ids = False

    def short_limit(self) -> int | None:
        """The `max_tokens` of a request whose reply does not matter."""
        return ROOM_FOR_A_PREAMBLE  # also the least that OpenAI's Responses takes

    async def describe(self, replica: Endpoint) -> ModelInfo:
        """Read what the server's list of models says of this one."""
        response = await replica.send("models", None, self.headers, self.spec.timeout)
        entries = response.field("data") or ()
        listed = {str(entry.get("id")): entry for entry in entries if isinstance(entry, dict)}
        owner = next((entry.get("owned_by") for entry in listed.values()), None)
        if owner in _LIST_ALL_THEY_SERVE and self.spec.model not in listed:
            raise InputError(f"{replica.name} serves {', '.join(listed)}, not {self.spec.model}")
        if owner == "vllm":
            self._is_vllm = True
        entry = listed.get(self.spec.model, {})
        base = listed.get(entry.get("parent") or "", entry)  # a LoRA has its base's context
        context = token_count(base.get("max_model_len")) or None
        self._context = min(filter(None, (context, self._context)), default=None)
        return ModelInfo(context)

    async def count_tokens(self, replica: Endpoint, messages: Sequence[Message]) -> int | None:
        body = jsonio.dumps({"model": self.spec.model, "messages": messages})
        response = await replica.send("../tokenize", body, self.headers, self.spec.timeout)
        return count if isinstance(count := response.field("count"), int) else None

    def _usual_headers(self, api_key: str | None) -> dict[str, str]:
        return {"Authorization": f"Bearer {api_key}"} if api_key else {}

    @abstractmethod
    def _fields(
        self, request: Request, seed: int, max_tokens: int | None, dropped: Collection[str]
    ) -> Fields:
        """The request's fields that are particular to the format. None leaves one out."""

    @abstractmethod
    def _reply(self, body: Fields, request: Request) -> Reply: ...


_SHARED_FIELDS = ("text", "output_config", "include", "tools", "system")
"""Each holds both what a request needs, such as its schema or tools, and settings of the user's."""


def _merged(own: Any, given: Any) -> Any:
    if isinstance(own, dict) and isinstance(given, dict):
        return own | given
    if isinstance(own, list) and isinstance(given, str):  # Anthropic's `system` takes both forms
        given = [{"type": "text", "text": given}] if given.strip() else []
    if isinstance(own, list) and isinstance(given, list):
        return [*own, *(each for each in given if each not in own)]
    return given


def token_count(reported: Any) -> int:
    """A count that cannot be true is taken as not given, since the reply itself may be sound."""
    try:
        count = int(reported or 0)
    except (TypeError, ValueError, OverflowError):
        return 0
    return count if 0 <= count <= _MOST_TOKENS else 0


def alternatives(position: Fields) -> Alternatives:
    """Read one position of OpenAI's logprobs."""
    sampled = str(position["token"]), position["logprob"]
    listed = [(str(each["token"]), each["logprob"]) for each in position.get("top_logprobs") or ()]
    if not listed:
        return []  # the sampled token alone is no distribution
    return [sampled, *(each for each in listed if each[0] != sampled[0])]


def arguments_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else jsonio.dumps(arguments).decode()
