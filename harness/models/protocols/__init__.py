"""The formats in which servers take requests. To add one, write its file and list it here."""

from harness.models.protocols.base import WireProtocol
from harness.models.protocols.chat_completions import ChatCompletions

PROTOCOLS: dict[str, type[WireProtocol]] = {
    "chat": ChatCompletions,
}
