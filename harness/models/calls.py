"""A session's model calls: seeded by their key, made once, and counted.

An answer comes from the first of these that has it: the session's own journal, another arm's
session on the same case, a run in the store, and the model. The two in the middle serve only a
model that has a grant (see `reuse.py`).
"""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from harness.core import jsonio
from harness.core.config.model import Price
from harness.core.errors import OutputBlockedError
from harness.core.hashing import derive_seed
from harness.core.session import Usage
from harness.models.chat import WITHHELD, ChatModel, Reply, Request
from harness.models.reuse import Answer, Grant, Reuse, Siblings
from harness.store.journal import CallKey, SessionJournal
from harness.store.replies import NewReply

Fields = dict[str, Any]
"""An answer, as the journal keeps it."""
Make = Callable[[], Awaitable[Fields]]
_AS_REUSED = {"reused": True, "latency": None}
_REPLY_FIELDS = tuple(Reply.__dataclass_fields__)


class Calls:
    def __init__(
        self,
        journal: SessionJournal,
        run_seed: int,
        prices: Mapping[str, Price] | None = None,
        reuse: Reuse | None = None,
    ) -> None:
        self.journal = journal
        self.usage: list[Usage] = []
        self.outages: Counter[CallKey] = Counter()
        """How many each call of an agent has met, even if the session has started again."""
        self.read_tool_uses = False
        """Whether a `python` rule has read the session's tool calls."""
        self._run_seed = run_seed
        self._prices = prices or {}
        self._reuse = reuse
        self._grants = reuse.grants_for(journal.key) if reuse else {}
        self._siblings = reuse.siblings_of(journal.key) if reuse else Siblings()
        self._rank = self._siblings.count, journal.key.arm
        self._siblings.count += 1
        self._used: dict[CallKey, tuple[Answer, range]] = {}
        """Each answer, with its places in the usage."""
        self._failed: set[tuple[int, str, int | str]] = set()

    def seed(self, call: CallKey) -> int:
        """The same for every arm, so that arms differ by what they are and less by luck."""
        return derive_seed(self._run_seed, self.journal.key.case_id, self.journal.key.repeat, *call)

    async def ask(self, model: ChatModel, call: CallKey, request: Request) -> Reply:
        seed, reply = self.seed(call), None

        async def make() -> Fields:
            nonlocal reply
            reply = await model.chat(request, seed, self.journal.key.case_id)
            return vars(reply)

        fields = await self.once(call, (seed, request), make, _usage_of_reply)
        reply = reply or Reply(**{name: fields[name] for name in _REPLY_FIELDS if name in fields})
        if WITHHELD.search(reply.finish_reason):
            self.mark_failed(call)
            raise OutputBlockedError(f"the server withheld the reply ({reply.finish_reason})")
        return reply

    async def once(
        self,
        call: CallKey,
        asked: Any,
        make: Make,
        usage_of: Callable[[CallKey, Fields], list[Usage]],
    ) -> Fields:
        """Give the answer to a call. `asked` is all that decides it, apart from the model.

        An answer that has the field `failure` is for this session alone.
        """
        fields = earlier = self.journal.earlier.get(call)
        answer = None
        if grant := self._grants.get(call.role):
            key = hashlib.sha256(jsonio.dumps((grant.scope, asked))).digest()[:16]
            answer, fields = await self._shared(grant, key, earlier, make)
        elif fields is None:
            fields = await make()
        usage = usage_of(call, fields)
        if earlier is None:
            tokens = sum([each.prompt_tokens + each.completion_tokens for each in usage])
            self.journal.record(call, fields, 0 if "reused" in fields else tokens)
        if answer and "failure" not in fields:
            self._used[call] = answer, range(len(self.usage), len(self.usage) + len(usage))
        self.usage += map(self._priced, usage) if self._prices else usage
        return fields

    def _priced(self, used: Usage) -> Usage:
        """Add the cost at the role's price. With no tokens reported, a call has no price."""
        if (price := self._prices.get(used.role)) and used.prompt_tokens + used.completion_tokens:
            tokens = used.prompt_tokens, used.completion_tokens, used.cached_tokens
            return replace(used, cost=price.of(*tokens, used.cache_write_tokens))
        return used

    async def _shared(
        self, grant: Grant, key: bytes, fields: Fields | None, make: Make
    ) -> tuple[Answer, Fields]:
        """Answer from a sibling, the store or the model, unless the journal gave the `fields`."""
        assert self._reuse is not None
        answers = {} if grant.sources is None else self._siblings.answers
        while (answer := answers.get(key)) and answer.reply is None:
            answer.ended = answer.ended or asyncio.Event()
            await answer.ended.wait()
        if answer and answer.reply:
            fields = fields or jsonio.loads(answer.reply) | _AS_REUSED
        else:
            answer = answers[key] = Answer(key)
            try:
                if stored := self._reuse.find(grant, key):
                    fields = fields or stored.fields | _AS_REUSED
                    if stored.paid_by is not None:  # settled before a retry or a resume
                        answer.first_user = -1, stored.paid_by
                        answer.was_paid, answer.latency = True, stored.fields.get("latency")
                fields = fields or await make()
                answer.reply = jsonio.dumps(fields)
            finally:
                if answer.reply is None or "failure" in (fields or ()):
                    del answers[key]  # so whoever waits for it tries for themselves
                if answer.ended:
                    answer.ended.set()
        if "reused" not in fields:
            answer.was_paid, answer.latency = True, fields.get("latency")
        answer.first_user = min(answer.first_user, self._rank)
        return answer, fields

    def mark_failed(self, call: CallKey) -> None:
        """Keep every attempt at this call from being reused by a later run."""
        self._failed.add(call[:3])

    def mark_turn_failed(self, turn: int, role: str) -> None:
        self._failed.update(call[:3] for call in self._used if call[:2] == (turn, role))

    def restart(self, rows_kept: int) -> None:
        """Forget every call, for an arm that has to live through the session from its start."""
        self.journal.restart()
        del self.usage[rows_kept:]
        self._used.clear()
        if grant := self._grants.get("arm"):
            self._grants["arm"] = replace(grant, sources=None)

    def finish(self) -> list[Usage]:
        """Keep the good answers for later runs, and give the usage, once all siblings have ended.

        A shared call counts as the first arm's, and not as that of whichever was quickest.
        """
        kept: dict[str, list[NewReply]] = {}
        arm = self.journal.key.arm
        for call, (answer, rows) in self._used.items():
            is_first = answer.first_user[1] == arm
            if is_first and answer.reply and call[:3] not in self._failed:
                paid_by = arm if answer.was_paid else None
                kept.setdefault(call.role, []).append((answer.key, answer.reply, paid_by))
            for row in rows:
                usage = self.usage[row]
                if not (is_first and answer.was_paid):
                    self.usage[row] = replace(usage, reused=True, latency=None)
                elif usage.latency is None and len(rows) == 1:
                    self.usage[row] = replace(usage, latency=answer.latency)
        for role, replies in kept.items():
            assert self._reuse is not None
            self._reuse.keep(self._grants[role], replies)
        return self.usage


def _usage_of_reply(call: CallKey, reply: Fields) -> list[Usage]:
    tokens = reply["prompt_tokens"], reply["completion_tokens"], reply["cached_tokens"]
    return [
        Usage(
            call.turn,
            call.role,
            reply["finish_reason"],
            *tokens,
            latency=reply.get("latency"),
            cache_write_tokens=reply.get("cache_write_tokens", 0),
        )
    ]
