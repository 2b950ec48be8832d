"""A session's model calls: seeded by their key, made once, and counted."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from harness.core.config.model import Price
from harness.core.errors import OutputBlockedError
from harness.core.hashing import derive_seed
from harness.core.session import Usage
from harness.models.chat import WITHHELD, ChatModel, Reply, Request
from harness.store.journal import CallKey, SessionJournal


class Calls:
    def __init__(
        self, journal: SessionJournal, run_seed: int, prices: Mapping[str, Price] | None = None
    ) -> None:
        self.journal = journal
        self.usage: list[Usage] = []
        self.outages: Counter[CallKey] = Counter()
        """How many each call of an agent has met, even if the session has started again."""
        self._run_seed = run_seed
        self._prices = prices or {}

    def seed(self, call: CallKey) -> int:
        """The same for every arm, so that arms differ by what they are and less by luck."""
        return derive_seed(self._run_seed, self.journal.key.case_id, self.journal.key.repeat, *call)

    async def ask(self, model: ChatModel, call: CallKey, request: Request) -> Reply:
        if (journalled := self.journal.earlier.get(call)) is not None:
            reply = Reply(**journalled)
        else:
            reply = await model.chat(request, self.seed(call), self.journal.key.case_id)
            self.journal.record(call, reply, reply.prompt_tokens + reply.completion_tokens)
        tokens = reply.prompt_tokens, reply.completion_tokens, reply.cached_tokens
        self.count(Usage(call.turn, call.role, reply.finish_reason, *tokens, reply.latency))
        if WITHHELD.search(reply.finish_reason):
            raise OutputBlockedError(f"the server withheld the reply ({reply.finish_reason})")
        return reply

    def count(self, used: Usage) -> None:
        """Note what a call used, at its role's price. With no tokens reported, it has no price."""
        if (price := self._prices.get(used.role)) and used.prompt_tokens + used.completion_tokens:
            cost = price.of(used.prompt_tokens, used.completion_tokens, used.cached_tokens)
            used = replace(used, cost=cost)
        self.usage.append(used)
