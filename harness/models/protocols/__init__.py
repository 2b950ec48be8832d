"""The formats in which servers take requests. To add one, write its file and list it here."""

from harness.models.protocols.base import WireProtocol
from harness.models.protocols.chat_completions import ChatCompletions
from harness.models.protocols.messages import Messages
from harness.models.protocols.responses import Responses

PROTOCOLS: dict[str, type[WireProtocol]] = {
    "chat": ChatCompletions,
    "responses": Responses,
    "messages": Messages,
}
