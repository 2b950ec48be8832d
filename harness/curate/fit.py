"""Whether a case leaves room for its rollout in the context of every role."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness.core.config.model import ModelSpec
from harness.core.config.roles import ModelArm
from harness.core.config.root import Config
from harness.core.errors import CallError, HarnessError, InputError
from harness.core.hashing import content_hash
from harness.core.messages import Message, message, spoken
from harness.core.wording import listed
from harness.models.chat import Request
from harness.models.pool import Models
from harness.models.serving.needs import DEFAULT_CONTEXT
from harness.models.sources import locate, read_settings
from harness.rollout import users
from harness.rollout.history import prompt as arm_prompt
from harness.scoring.judge import Judge
from harness.scoring.rubric import read_rubric, rubric_questions
from harness.scoring.transcript import transcript

Prompt = Callable[[Sequence[Message]], Sequence[Message]]
Count = Callable[[Sequence[Message]], Awaitable[int | None]]

_OPENING = [message("user", "Hello")]
_BRIEF_TOKENS = 128
_BYTES_PER_TOKEN = 3  # on the safe side, for a server that hides its tokenizer


@dataclass(frozen=True)
class Limit:
    role: str
    context: int
    room: int
    """For what the rollout adds to the role's prompt."""
    prompt: Prompt
    count: Count


@dataclass(frozen=True)
class Fit:
    limits: list[Limit]
    hash: str
    notes: list[str]

    async def obstacle(self, history: Sequence[Message]) -> str | None:
        """The first role that the case would outgrow."""
        for limit in self.limits:
            prompt = limit.prompt(history)
            tokens = await limit.count(prompt)
            if tokens is None:
                system = "".join(each["content"] for each in prompt if each["role"] == "system")
                tokens = len((system + transcript(prompt)).encode()) // _BYTES_PER_TOKEN
            if tokens + limit.room > limit.context:
                return limit.role
        return None


async def open_fit(config: Config, models: Models, judge: Judge) -> Fit:
    spec, depth = config.curate, config.depth
    arms = {name: arm for name, arm in config.arms.items() if isinstance(arm, ModelArm)}
    reply = _reply_tokens(config)
    room = (depth + 1) * reply + depth * spec.user_tokens
    question = max(rubric_questions(read_rubric(config)), key=lambda each: len(each.text))

    def for_judge(history: Sequence[Message]) -> Sequence[Message]:
        return judge.request(question, transcript(history)).messages

    roles: list[tuple[str, ModelSpec, int, Prompt]] = [
        (f"arms.{name}", arm, room, partial(arm_prompt, system_prompt=arm.system_prompt))
        for name, arm in arms.items()
    ]
    if config.user_model and depth:
        prompt = partial(_for_simulator, config.user_model.instructions)
        roles.append(("user", config.user_model, room - reply + _BRIEF_TOKENS, prompt))
    roles.append(("judge", judge.model.spec, room, for_judge))

    limits, unknown, estimated = [], [], []
    for role, model, needed, prompt_of in roles:
        context, count = await _context_and_counter(role, model, judge, models, config.folder)
        if not (context := min(filter(None, (context, spec.context)), default=None)):
            unknown.append(role)
            continue
        if await count(_OPENING) is None:
            estimated.append(role)
        limits.append(Limit(role, context, needed, prompt_of, count))
    notes = []
    if unknown:
        notes.append(
            f"The context window of {listed(unknown)} is unknown, so a case may be too long. "
            "To drop such cases, set curate.context to a number of tokens."
        )
    if estimated:
        notes.append(f"Token counts for {listed(estimated)} are estimated from bytes.")
    identity = [(each.role, each.context, each.room, each.prompt(_OPENING)) for each in limits]
    fit = Fit(limits, content_hash((identity, [model.model for _, model, _, _ in roles])), notes)
    if outgrown := await fit.obstacle(_OPENING):
        raise InputError(
            f"no case can fit {outgrown}: {room:,} tokens are kept for a rollout of depth {depth}. "
            "Lower `depth`, the arms' `max_tokens` or `curate.reply_tokens`"
        )
    return fit


def _reply_tokens(config: Config) -> int:
    """`curate.reply_tokens`, unless every arm is held to fewer."""
    most = config.curate.reply_tokens
    caps = [arm.max_tokens if isinstance(arm, ModelArm) else None for arm in config.arms.values()]
    return min(most, max((cap or most for cap in caps), default=most))


def _for_simulator(instructions: str, history: Sequence[Message]) -> Sequence[Message]:
    return [message("system", f"{users.INSTRUCTIONS}\n{instructions}"), *spoken(history)]


async def _context_and_counter(
    role: str, spec: ModelSpec, judge: Judge, models: Models, folder: Path
) -> tuple[int | None, Count]:
    if role == "judge" or spec.base_url:
        checked = judge.model if role == "judge" else await models.open(role, spec)
        return checked.info.context, checked.model.count_tokens
    try:
        return await asyncio.to_thread(_without_weights, spec, folder)
    except HarnessError as error:
        raise type(error)(f"{role}: {error}") from None


def _without_weights(spec: ModelSpec, folder: Path) -> tuple[int | None, Count]:
    """The context and token counter of a model that the harness would run, without loading it."""
    from transformers import AutoConfig

    from harness.models.embedded.loading import load_tokenizer
    from harness.models.embedded.prompts import encode_prompt

    source = locate(spec.vllm.lora_base or spec.model, folder)
    if adapter := read_settings(source, "adapter_config.json"):
        source = locate(str(adapter.get("base_model_name_or_path")), folder)
    tokenizer = load_tokenizer(source)
    try:
        settings = AutoConfig.from_pretrained(source, trust_remote_code=False).get_text_config()
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot load the settings of {source}: {cause}") from None

    async def count(messages: Sequence[Message]) -> int | None:
        try:
            return len(encode_prompt(tokenizer, Request(messages), {}))
        except (CallError, ValueError):
            return None

    own = getattr(settings, "max_position_embeddings", None) or DEFAULT_CONTEXT
    return spec.vllm.max_model_len or min(own, DEFAULT_CONTEXT), count
