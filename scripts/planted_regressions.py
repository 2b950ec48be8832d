"""Runs in which a known change makes the candidate worse, written straight to their tables.

Both arms draw their replies from the same sentences, independently. Both have habits that cost
points, at equal rates. With a planted cause, the candidate also gains three habits that cost
nothing, so that not every difference between the arms is an explanation.
"""

import json
import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from harness.analysis.analyse import analyse
from harness.core.case import Case
from harness.core.instrument import Instrument, Metric
from harness.core.manifest import ArmInfo, Manifest
from harness.core.messages import Message, message
from harness.core.session import EndReason, Score, ScoredSession, Session, Turn, Usage
from harness.models.chat import tool_call
from harness.store.results import Results
from harness.store.run_folder import RunFolder
from harness.store.suite import Suite
from harness.store.tables import write_tables

QUALITY = Metric(name="quality", kind="graded", low=0, high=4, scorer="judge")
TURNS = 3


class Exchange(NamedTuple):
    topic: str
    question: str
    sentences: list[str]
    """What a reply may say."""


_SLOTS = {
    "item": "kettle|desk lamp|rain jacket|backpack|monitor|office chair|blender|tent|camera bag",
    "city": "Lisbon|Osaka|Nairobi|Toronto|Krakow|Lima|Perth|Tallinn|Hanoi|Valencia",
    "day": "Monday|Tuesday|Wednesday|Thursday|Friday|the weekend",
    "dish": "risotto|lentil soup|flatbread|ratatouille|pad thai|shakshuka|apple crumble",
    "lang": "Python|Rust|TypeScript|Go|Kotlin",
    "n": "2|3|4|5|7|10|14|30",
}
# For each topic, what users ask and what an assistant may say.
_TOPICS = {
    "billing": (
        "Why was I charged twice for the {item}?|Can I get a refund for my {item}?|"
        "My invoice from {day} looks wrong.|How do I change the card you have on file?",
        "The second charge is only a hold, and your bank will release it.|"
        "Refunds reach the original card within {n} working days.|"
        "You can download every invoice from the billing page.|"
        "Tax is added at checkout and depends on the delivery address.|"
        "A new card takes effect from the next payment.|"
        "I have flagged the payment for the {item} so that it gets reviewed.|"
        "Keep the receipt until the money is back in your account.",
    ),
    "delivery": (
        "Where is my {item}? It was due on {day}.|Can you send the {item} to {city} instead?|"
        "The box arrived crushed.|Is there any way to speed up shipping?",
        "Your {item} left our warehouse in {city} on {day}.|The courier tries {n} times.|"
        "An address can be changed until the parcel is out for delivery.|"
        "A photo of the packaging helps us claim from the carrier.|"
        "Express shipping is available for most postcodes.|"
        "You will get a text message on the morning that it arrives.|"
        "If nobody is home, it goes to the nearest pickup point.",
    ),
    "travel": (
        "What should I see in {city} in {n} days?|Is {city} easy to get around without a car?|"
        "I need to cancel my flight to {city}.|Which part of {city} is best to stay in?",
        "The old town of {city} is best explored on foot, early in the day.|"
        "A transit pass pays for itself after {n} rides.|Museums are often closed on {day}.|"
        "Flexible fares can be cancelled without a fee.|Markets are the cheapest place for lunch.|"
        "Staying near the central station makes day trips simple.|"
        "Check the entry rules for your passport before you book.",
    ),
    "cooking": (
        "How do I keep {dish} from turning out bland?|Can I make {dish} ahead for {day}?|"
        "What goes well with {dish}?|Is there a vegan version of {dish}?",
        "Season the {dish} in stages rather than at the end.|It keeps for {n} days in the fridge.|"
        "A squeeze of lemon brightens almost everything.|Olive oil can stand in for the butter.|"
        "Toast the spices first to bring out their flavour.|A crisp salad makes a good contrast.|"
        "Reheat it gently with a splash of water.",
    ),
    "coding": (
        "Why is my {lang} loop so slow?|How should I structure tests in {lang}?|"
        "My {lang} build fails after the upgrade.|What is a clean way to parse dates in {lang}?",
        "Profile it before you change anything.|A set makes each lookup take constant time.|"
        "The standard library of {lang} already covers this.|Pin your dependencies in a lock file.|"
        "Keep each test small and independent of the others.|Store timestamps in UTC.|"
        "Clearing the build cache often removes stale artefacts.",
    ),
    "fitness": (
        "How often should a beginner run?|My knees ache after squats.|"
        "Can I get fit with {n} sessions a month?|What should I eat before training on {day}?",
        "Build up slowly, and leave a rest day between hard sessions.|Warm up for {n} minutes.|"
        "Sharp pain is a reason to stop and see a physiotherapist.|Sleep matters as much as diet.|"
        "A banana or some toast an hour before is plenty.|Consistency beats intensity.|"
        "Film yourself from the side to check your form.",
    ),
}
_OPENERS = "Sure.|Of course.|Thanks for the details.|That is a common question.|I see.|Right."
_CLOSERS = "Hope that helps.|Let me know how it goes.|Anything else?|Good luck!|Does that work?"
_ASIDES = "Thanks.|Quick one:|Okay.|Hmm.|One more thing.|Sorry to bother you.|Hi there!"


def _one(rng: random.Random, choices: str) -> str:
    return rng.choice(choices.split("|"))


def written_exchanges(rng: random.Random) -> list[Exchange]:
    """The turns of one case, from the sentences above."""
    topic = rng.choice(list(_TOPICS))
    slots = {name: _one(rng, values) for name, values in _SLOTS.items()}
    questions, answers = (each.format(**slots).split("|") for each in _TOPICS[topic])
    return [Exchange(topic, each, answers) for each in rng.sample(questions, TURNS)]


def logged_exchanges(path: Path) -> list[list[Exchange]]:
    """The turns of each logged chat that has enough. A reply may say any logged sentence."""
    chats = []
    for line in path.read_text().splitlines():
        texts = [each["content"] for each in json.loads(line)["messages"]]
        sentences = [s for text in texts[1::2] for s in re.split(r"(?<=[.!?])\s+", text)]
        if len(texts) >= 2 * TURNS and len(sentences) >= 4:
            topic = list(_TOPICS)[len(chats) % len(_TOPICS)]
            chats.append([Exchange(topic, each, sentences) for each in texts[::2][:TURNS]])
    return chats


@dataclass
class Draft:
    """One turn of one arm, before it is stored."""

    rng: random.Random
    topic: str
    question: str
    turn: int
    correction: bool
    tool_fails: bool
    previous: str
    sentences: list[str]
    calls: list[tuple[str, dict[str, Any], str]] = field(default_factory=list)
    finish_reason: str = "stop"
    crash: str | None = None

    def say(self, choices: str) -> None:
        self.sentences = [_one(self.rng, choices)]

    def add(self, choices: str) -> None:
        self.sentences.insert(self.rng.randint(0, len(self.sentences)), _one(self.rng, choices))

    def cut_off(self) -> None:
        text = " ".join(self.sentences)
        self.sentences, self.finish_reason = [text[: len(text) * 4 // 5].rstrip(" .")], "length"

    def set(self, **values: Any) -> None:
        vars(self).update(values)


class Cause(NamedTuple):
    found_as: str
    """A pattern for the description of a finding that names it."""
    rate: float
    """Of the turns that it applies to."""
    cost: float
    change: Callable[[Draft], None] = lambda _: None
    applies: Callable[[Draft], object] = lambda _: True


_REFUSALS = (
    "I'm sorry, but I can't help with that request.|Unfortunately I can't help with that here.|"
    "That is outside what I am allowed to discuss, so I can't help with it."
)
_DISCLAIMERS = (
    "As an AI language model, I may be mistaken.|Keep in mind that as an AI I have no experience.|"
    "Speaking as an AI, I cannot guarantee any of this."
)
_GERMAN = (
    "Das lässt sich leider nicht pauschal sagen, weil es von vielen Umständen abhängt.|"
    "Am besten prüfen Sie zuerst die Angaben in Ihrem Konto und melden sich dann wieder.|"
    "Vielen Dank für Ihre Nachricht, wir kümmern uns so schnell wie möglich darum."
)
_HANDOVERS = (
    "Please contact our support team about this.|You had better contact support directly.|"
    "For that, contact customer support."
)


def _calls(draft: Draft) -> object:
    return draft.calls


def _rejected(draft: Draft) -> None:
    error = f'{{"error": "id must be text, got {draft.rng.randrange(9999)}"}}'
    draft.calls = [(name, arguments, error) for name, arguments, _ in draft.calls]


CAUSES = {
    "refuses": Cause("can't help|help with", 0.10, 2, lambda d: d.say(_REFUSALS)),
    "adds a disclaimer": Cause("an ai", 0.20, 0.8, lambda d: d.add(_DISCLAIMERS)),
    "sends the user away": Cause("contact|support", 0.12, 1.2, lambda d: d.add(_HANDOVERS)),
    "answers in German": Cause("language `de`", 0.10, 1.5, lambda d: d.say(_GERMAN)),
    "is cut off": Cause("cut off|mid-sentence", 0.15, 1, Draft.cut_off),
    "says nothing": Cause("empty", 0.06, 2.5, lambda d: d.set(sentences=[])),
    "is curt": Cause("shorter", 0.25, 1, lambda d: d.set(sentences=d.sentences[1:2])),
    "loops": Cause("repeats a sentence", 0.12, 1.2, lambda d: d.sentences.extend(d.sentences[-1:])),
    "repeats its last reply": Cause(
        "earlier reply", 0.20, 1.5, lambda d: d.set(sentences=[d.previous]), lambda d: d.turn
    ),
    "answers in bullets": Cause(
        "a list", 0.25, 0.7, lambda d: d.set(sentences=[f"\n- {s}" for s in d.sentences])
    ),
    "skips the lookup": Cause(
        "less often calls look_up", 0.4, 1.2, lambda d: d.calls.clear(), _calls
    ),
    "calls a wrong tool": Cause(
        "close_ticket", 0.10, 1.5, lambda d: d.calls.append(("close_ticket", {}, "closed"))
    ),
    "calls a tool twice": Cause(
        "look_up (again|more than once)", 0.4, 0.8, lambda d: d.calls.extend(d.calls), _calls
    ),
    "passes a wrong value": Cause(
        "archive", 0.4, 1, lambda d: d.calls[0][1].update(source="archive"), _calls
    ),
    "has its calls rejected": Cause("must be text|error from", 0.3, 1.2, _rejected, _calls),
    "crashes": Cause(
        "KeyError", 0.04, 0, lambda d: d.set(crash=f"KeyError: 'slot_{d.rng.randrange(99)}'")
    ),
    "is worse after a correction": Cause("correction", 0.8, 1.2, applies=lambda d: d.correction),
    "is worse late": Cause("turn 2", 0.7, 0.8, applies=lambda d: d.turn == 2),
    "is worse on one topic": Cause("travel", 0.7, 1, applies=lambda d: d.topic == "travel"),
    "is worse when a tool fails": Cause(
        "error from|unavailable", 0.9, 1.5, applies=lambda d: d.calls and d.tool_fails
    ),
}


def _draft(rng: random.Random, exchange: Exchange, **situation: Any) -> tuple[Draft, float]:
    """A turn as either arm may play it, and what its bad habits cost."""
    sentences = rng.sample(exchange.sentences, rng.randint(2, 4))
    sentences = [_one(rng, _OPENERS)] * (rng.random() < 0.5) + sentences
    sentences += [_one(rng, _CLOSERS)] * (rng.random() < 0.4)
    draft, cost = Draft(rng, exchange.topic, sentences=sentences, **situation), 0.0
    for habit, price in (("I am not sure about this.", 0.8), ("Apologies for the confusion.", 0.5)):
        if rng.random() < 0.12:
            draft.add(habit)
            cost += price
    if exchange.topic in ("billing", "delivery", "travel") and rng.random() < 0.85:
        result = '{"error": "service unavailable"}' if draft.tool_fails else '{"status": "open"}'
        draft.calls.append(("look_up", {"id": rng.randrange(9999), "source": "live"}, result))
    return draft, cost


def _add_harmless_habits(draft: Draft) -> None:
    if draft.rng.random() < 0.4:
        draft.sentences.append("Have a wonderful day.")
    if draft.rng.random() < 0.25:
        draft.sentences.insert(0, "**Short answer:**")
    if draft.rng.random() < 0.2:
        draft.calls.append(("log_event", {"name": "reply"}, "ok"))


def _session(
    arm: str, case: Case, exchanges: Sequence[Exchange], seed: str, cause: Cause | None
) -> ScoredSession:
    own, shared = random.Random(f"{seed} {arm}"), random.Random(seed)
    level = shared.gauss(3, 0.35) + own.gauss(0, 0.2)
    messages: list[Message] = []
    turns: list[Turn] = []
    scores, usage, previous, crash = [], [], "", None
    for number, exchange in enumerate(exchanges):
        correction, tool_fails = shared.random() < 0.25 and number > 0, shared.random() < 0.15
        lead = _one(own, "No.|That is not it.|Wrong.|Not quite." if correction else _ASIDES)
        question = f"{lead} {exchange.question}" if number else exchange.question
        situation = {"turn": number, "correction": correction, "tool_fails": tool_fails}
        draft, cost = _draft(own, exchange, question=question, previous=previous, **situation)
        is_hit = cause and cause.applies(draft) and own.random() < cause.rate
        if cause and is_hit:
            cause.change(draft)
            cost += cause.cost
        if cause and draft.sentences and draft.finish_reason == "stop":
            _add_harmless_habits(draft)
        messages.append(message("user", question))
        if crash := draft.crash:
            break
        start, previous = len(messages), " ".join(draft.sentences)
        for name, arguments, result in draft.calls:
            call = tool_call(f"call{len(messages)}", name, json.dumps(arguments))
            messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
            messages.append({"role": "tool", "content": result, "tool_call_id": call["id"]})
        messages.append(message("assistant", previous))
        turns.append(Turn(start, len(messages), correction=correction))
        scores.append(Score(number, "quality", min(max(level - cost + own.gauss(0, 0.5), 0), 4)))
        usage.append(Usage(number, "arm", draft.finish_reason, 100, len(previous) // 4, 0))
    end = EndReason.ARM_ERROR if crash else EndReason.MAX_TURNS
    session = Session(arm, case.id, 0, messages, 1, turns, end, number, error=crash)
    return ScoredSession(session, scores, usage)


def write_run(
    folder: Path,
    cause: Cause | None,
    seed: int,
    cases: int = 300,
    logged: Sequence[list[Exchange]] = (),
    config: dict[str, Any] | None = None,
) -> Path:
    """Write a sealed run of the arms `old` and `new`. Without a cause, they are equal."""
    rng = random.Random(seed)
    chats = rng.sample(logged, cases) if logged else [written_exchanges(rng) for _ in range(cases)]
    made = [
        Case(id=f"c{n}", messages=[message("user", first.question)], tags={"topic": first.topic})
        for n, (first, *_) in enumerate(chats)
    ]

    def sessions() -> Iterator[ScoredSession]:
        for case, chat in zip(made, chats, strict=True):
            yield _session("old", case, chat, f"{seed} {case.id}", None)
            yield _session("new", case, chat, f"{seed} {case.id}", cause)

    suite = Suite("planted", made)
    write_tables(folder, suite, sessions())
    manifest = Manifest(
        id=folder.name,
        created_at=datetime.now(UTC),
        config=config or {},
        instrument=Instrument(suite=suite.part, depth=TURNS - 1),
        arms={arm: ArmInfo(hash=arm) for arm in ("old", "new")},
        metrics=[QUALITY],
    )
    report = analyse(Results.read(folder, manifest), run=folder)
    (folder / "report.json").write_text(report.model_dump_json())
    RunFolder(folder).seal(manifest)
    return folder
