"""A session's model calls: seeded by their key, made once, and counted."""

from harness.core.hashing import derive_seed
from harness.core.session import Usage
from harness.models.chat import ChatModel, Reply, Request
from harness.store.journal import CallKey, SessionJournal


class Calls:
    def __init__(self, page: SessionJournal, run_seed: int) -> None:
        self.page = page
        self.usage: list[Usage] = []
        self._run_seed = run_seed

    def seed(self, call: CallKey) -> int:
        """The same for every arm, so that arms differ by what they are and less by luck."""
        return derive_seed(self._run_seed, self.page.key.case_id, self.page.key.repeat, *call)

    async def ask(self, model: ChatModel, call: CallKey, request: Request) -> Reply:
        if (journalled := self.page.earlier.get(call)) is not None:
            reply = Reply(**journalled)
        else:
            reply = await model.chat(request, self.seed(call), self.page.key.case_id)
            self.page.record(call, reply, reply.prompt_tokens + reply.completion_tokens)
        tokens = reply.prompt_tokens, reply.completion_tokens, reply.cached_tokens
        self.usage.append(Usage(call.turn, call.role, reply.finish_reason, *tokens))
        return reply
