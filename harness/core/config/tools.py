"""Tools that live as long as a session: an environment, and an MCP server."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator

from harness.core.config.model import Url, storable_headers, storable_text, variables_in
from harness.core.config.roles import Reference
from harness.core.frozen import Frozen

_HOLDS_A_SECRET = re.compile(r"://[^/@\s]*:[^/@\s]+@|(key|token|secret|password)=.", re.I)
_SECRET_OPTION = re.compile(r"-[\w-]*(key|token|secret|password)", re.I)


class EnvironmentSpec(Frozen):
    python: Reference
    """A class or function that makes one session's environment."""
    concurrency: int | None = Field(None, ge=1)
    """The most that are open at once."""
    timeout: float = Field(300, gt=0)
    """Seconds to make it, to read its state, to close it, or for a declared tool."""

    @model_validator(mode="before")
    @classmethod
    def _from_reference(cls, value: Any) -> Any:
        return {"python": value} if isinstance(value, str) else value


class McpSpec(Frozen):
    """In `command`, `env` and `headers`, `$NAME` stands for an environment variable."""

    command: tuple[str, ...] = ()
    env: dict[str, str] = {}
    folder: Path = Path()
    """The command runs in a private copy of this."""

    url: Url | None = None
    headers: Annotated[dict[str, str], AfterValidator(storable_headers)] = {}
    isolated: bool = False
    """A promise: what one connection to the `url` does, no other sees."""

    reset: str | None = None
    """The tool that puts shared state back. Sessions then play one at a time."""
    state: str | None = None
    """The tool that gives the state for rules, as a JSON object."""
    concurrency: int = Field(16, ge=1)
    timeout: float = Field(300, gt=0)

    @model_validator(mode="after")
    def _holds_no_secret(self) -> Self:
        for name, value in self.env.items():
            is_secret = _HOLDS_A_SECRET.search(value) or name.upper().endswith(("PASS", "PWD"))
            storable_text(value, name, is_secret=bool(is_secret))
        for place, (previous, word) in enumerate(pairwise(("", *self.command)), 1):
            found = _HOLDS_A_SECRET.search(word) or _SECRET_OPTION.fullmatch(previous)
            storable_text(word, f"word {place} of `command`", is_secret=bool(found))
        return self

    @model_validator(mode="after")
    def _runs_in_one_place(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either a `command` or a `url`")
        if self.url and (self.env or self.folder != Path()):
            raise ValueError("`env` and `folder` go with a `command`")
        if self.command and (self.headers or self.isolated):
            raise ValueError("`headers` and `isolated` go with a `url`")
        return self

    @property
    def secret_variables(self) -> list[str]:
        texts = *self.command, *self.env.values(), *self.headers.values()
        return [name for text in texts for name in variables_in(text)]

    @property
    def base_url(self) -> list[str]:
        """The address as a model's spec gives it, so that a key in it is found in the same way."""
        return [self.url] if self.url else []


class ServedTools(Frozen):
    mcp: McpSpec


ToolsSpec = Annotated[
    Annotated[str, Tag("<module>")] | Annotated[ServedTools, Tag("<mcp>")],
    Discriminator(lambda value: "<module>" if isinstance(value, str) else "<mcp>"),
]
