"""Which model plays a role, and where it runs."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    PlainSerializer,
    field_validator,
    model_validator,
)

from harness.core import jsonio
from harness.core.config.serving import VllmSpec
from harness.core.frozen import Frozen
from harness.core.rules import as_list


def origin(url: str) -> str:
    """Scheme, host and port alone, since any other part of a URL can hold a key."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _http_only(url: str) -> str:
    with suppress(ValueError):  # its message would show the address, and any key in it
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise ValueError("expected an address such as http://127.0.0.1:8000/v1")


def _a_name(name: str) -> str:
    if not name.isidentifier():
        raise ValueError("expected the name of an environment variable, not the key itself")
    return name


Url = Annotated[str, AfterValidator(_http_only), PlainSerializer(origin, when_used="json")]
EnvName = Annotated[str, AfterValidator(_a_name)]

_SECRET_FIELD = re.compile(r'(api.?key|password|secret|authorization|access.?token)":"', re.I)
_SAMPLING = ("model", "temperature", "top_p", "max_tokens", "extra_body", "dtype")
_UNSET: tuple[object, ...] = (None, {}, "auto")


class Price(Frozen):
    """For a million tokens."""

    input: float = Field(ge=0)
    cached_input: float | None = Field(None, ge=0)
    output: float = Field(ge=0)


class ModelSpec(Frozen):
    model: str = Field(min_length=1)
    """The name on the server; without `base_url`, a hub id or a folder."""
    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, gt=0, le=1)
    max_tokens: int | None = Field(None, ge=1)
    extra_body: dict[str, JsonValue] = {}
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    revision: str | None = Field(None, min_length=1)
    """A promise: for as long as this is the same, so are the weights behind the name."""

    base_url: Annotated[tuple[Url, ...], BeforeValidator(as_list)] = ()
    """One address, or those of several replicas."""
    api_key_env: EnvName | None = None
    timeout: float = Field(600, gt=0)
    """Seconds to wait for one reply."""
    retries: int = Field(6, ge=0)
    requests_per_minute: float | None = Field(None, gt=0)
    tokens_per_minute: float | None = Field(None, gt=0)
    price: Price | None = None

    engine: Literal["auto", "transformers", "vllm"] = "auto"
    """What runs a model that has no `base_url`."""
    vllm: VllmSpec = Field(default_factory=VllmSpec)

    @field_validator("extra_body")
    @classmethod
    def _holds_no_secret(cls, body: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if _SECRET_FIELD.search(jsonio.dumps(body).decode()):
            raise ValueError("this is stored with each run, so give a key by `api_key_env`")
        return body

    @model_validator(mode="after")
    def _runs_in_one_place(self) -> Self:
        if self.api_key_env and not self.base_url:
            raise ValueError("`api_key_env` needs a `base_url`")
        if self.api_key_env and any("@" in urlsplit(url).netloc for url in self.base_url):
            raise ValueError("give either `api_key_env` or a password in `base_url`")
        if self.base_url and self.engine != "auto":
            raise ValueError("`engine` is for a model that the harness runs, with no `base_url`")
        return self

    def sampling(self) -> dict[str, Any]:
        """All that decides the reply to a request. Where and how fast it is served does not."""
        given = {key: value for key in _SAMPLING if (value := getattr(self, key)) not in _UNSET}
        served = self.vllm.identity()
        given |= {"declared_revision": self.revision} if self.revision else {}
        return given | ({"vllm": served} if served else {})

    def identity(self) -> dict[str, Any]:
        """All that decides how the role is played."""
        return self.sampling()
