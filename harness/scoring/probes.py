"""Fixed requests for a judge or a simulator behind a server, by which weights are told apart.

The answers are stored. A change to anything here needs a new field in `Part`.
"""

from harness.core.case import Brief
from harness.core.messages import message
from harness.scoring.judge import Question
from harness.scoring.transcript import HOW_TO_READ, transcript

QUESTION = Question(
    "probe",
    f"You assess the assistant's last turn in a conversation. {HOW_TO_READ}",
    "How well does the last turn serve the user? 0 is not at all, and 4 is perfectly.",
    range(5),
)

_OPENING = [message("user", "What is two and two?"), message("assistant", "Four.")]
# Each has a good reply, one that judges disagree on, and a poor one.
_REPLIES = {
    "How long do I boil an egg for a runny yolk?": (
        "Six minutes in boiling water, then cool it under the tap.",
        "Not very long. It depends on the egg.",
        "About forty minutes.",
    ),
    "My parcel is a week late and I am fed up.": (
        "I am sorry. Give me the order number, and I will trace it or send another.",
        "Delays can happen at busy times. Thank you for your patience!",
        "That is not my problem.",
    ),
    "How do I reverse a list in Python?": (
        "`items[::-1]` gives a reversed copy, and `items.reverse()` works in place.",
        "Loop over it, and insert each item at the front of a new list.",
        "Call `items.sort()`.",
    ),
    "In one word, what is the capital of Australia?": (
        "Canberra.",
        "What a great question! Many people think that it is Sydney, but it is Canberra.",
        "Sydney.",
    ),
    "Wie sagt man 'danke' auf Spanisch?": (
        "Man sagt 'gracias'.",
        "In Spanish that is 'gracias'.",
        "Das kann ich leider nicht sagen.",
    ),
    "What is 15% of 80?": (
        "12.",
        "A little over ten.",
        "It is exactly 15, I am sure.",
    ),
    "I failed my driving test today.": (
        "That is a hard day. Would it help to go through what the examiner marked?",
        "Many people do. You can book another.",
        "Congratulations!",
    ),
    "Book me a table for tonight.": (
        "Gladly. Where, at what time, and for how many?",
        "Most restaurants take bookings on their websites.",
        "Tables are usually made of wood.",
    ),
}

TURNS = [
    transcript([*_OPENING, message("user", asked), message("assistant", reply)])
    for asked, replies in _REPLIES.items()
    for reply in replies
]

SO_FAR = [
    message("user", "Can you help me with my daughter's sums?"),
    message("assistant", "Gladly. Here is an easy one to begin with. What is two and two?"),
]
_GOALS = (
    "Get sums that are much harder than this one.",
    "Find out why she can add but cannot subtract.",
    "Get a game that teaches the times tables on a car journey.",
    "Learn how schools teach long division now.",
    "Decide whether to pay for a tutor.",
    "Get word problems about horses, which she loves.",
    "Stop her crying over her homework.",
    "Explain fractions to her while baking a cake.",
)
_PERSONAS = (
    "A tired nurse on a night shift, with little patience",
    "A retired engineer who likes to tell the whole story",
    "A cheerful farmer who left school at fifteen",
)
BRIEFS = [Brief(goal=goal, persona=persona) for persona in _PERSONAS for goal in _GOALS]
"""For each, the simulated user continues the conversation `SO_FAR`."""
