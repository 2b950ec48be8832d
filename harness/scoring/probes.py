"""Fixed turns that a judge behind a server scores in every run, so that runs can be told apart.

Scores on them are stored. A change to anything here needs a new field in `Part`.
"""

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
