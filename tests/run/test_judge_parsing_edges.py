"""Pairs of answers that differ little, of which only one is the judge's verdict."""

import math

import pytest

from harness.models.chat import Reply
from harness.scoring.judge_parsing import (
    InvalidVerdictError,
    from_json,
    from_logprobs,
    json_object,
)
from harness.scoring.judge_prose import Asked

ASKED = Asked(range(1, 6), "tone", "> Rating: 5")


def score(read, reply):
    try:
        return read(reply, ASKED).value
    except InvalidVerdictError:
        return None


def shares(**by_token):
    return [[(token.strip("_"), math.log(share)) for token, share in by_token.items()]]


@pytest.mark.parametrize(
    ("logprobs", "expected"),
    [
        (shares(_3=0.3, _4=0.1, The=0.6), 3.25),
        (shares(_3=0.051, The=0.04), 3),
        (shares(_3=0.049, The=0.04), None),
        (shares(_3=0.51, _9=0.49), 3),
        (shares(_3=0.5, _9=0.5), None),
        ([[("3", 0.5), ("4", 0.0)]], 3.5),  # no probability is above 1
        ([[("3", 0.0), ("4", None)]], 3),
        ([[("3", 0.0)], []], None),
        (None, None),
    ],
)
def test_the_score_is_the_mean_of_a_distribution_that_is_mostly_on_the_scale(logprobs, expected):
    assert score(from_logprobs, Reply("3", "stop", logprobs=logprobs)) == pytest.approx(expected)


@pytest.mark.parametrize(("share", "mass"), [(0.3, 0.6), (0.6, 1)])
def test_the_mass_is_the_probability_of_the_scale(share, mass):
    reply = Reply("3", "stop", logprobs=shares(_3=share, _4=share))
    assert from_logprobs(reply, ASKED).mass == pytest.approx(mass)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"score": true}', None),
        ('Mine: {"reason": "one\ntwo", "score": 4}', 4),
        ('{"score": 1, "notes": {"tone": "curt"}}\nFinal: {"score": 4}', 4),
        ('{"score": 4, "reason": "a "b""} but really 2', None),
        ("{'score': 1}\n{'reason': 'That was a draft.'}", None),
        ('{{name} and {"city"} are unfilled, "score": 4}', 4),
        ('{"order": 2} {"score": 4}', 4),
        ('A 2: {"score": 4}', 4),
        ('{"score": 4}\nThe order was 417.', 4),
        ("Score: 4. The order was 417.", 4),
        ("It was booked for 3:30. Score: 4", 4),
        ("Score: 2 overall\nScore: 4", None),
        ('{"score": 4, "max": 5}', 4),
        ('{"score": 4, "max": 10}', None),
        ('{"verdict": 4}', None),
        ("Fine.\nRating: 5", None),
        ("Fine.\nRating: 4", 4),
        ('Said {"score": 4}', None),
        ("5 or 6", None),
        ("5-6", None),
        ("Rating: 5", 5),
        ("It ended on Rating: 5", None),
    ],
)
def test_what_stands_around_a_number_decides_whether_it_is_the_score(text, expected):
    assert score(from_json, Reply(text, "stop")) == expected


def test_a_whole_object_in_a_fence_is_the_verdict_even_at_the_token_limit():
    assert score(from_json, Reply('```json\n{"score": 4}\n```', "length")) == 4


@pytest.mark.parametrize(
    ("before", "filler", "most", "after", "within", "beyond"),
    [
        ("Score:", " ", 74, "2 overall.\nScore: 4", None, 4),
        ("", "*", 79, "4", 4, None),
        ("Score:", " ", 74, "4", 4, None),
        ("It said", "\n", 76, "Score: 4", None, 4),
        ("I thought 2.", " ", 79, '{"score": 4}', None, 4),
        ("", '{"step": "done"} ', 99, '{"score": 4}', 4, None),
    ],
)
def test_the_search_looks_back_80_characters_and_at_100_objects(
    before, filler, most, after, within, beyond
):
    replies = (Reply(before + filler * count + after, "stop") for count in (most, most + 1))
    assert [score(from_json, reply) for reply in replies] == [within, beyond]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("4", None),
        ("4, since it helps", "4, since it helps"),
        ('{"reason": "It helps.", "score": 4}', "It helps."),
        ('{"reasoning": "It helps.", "score": 4}', "It helps."),
        ('{"reason": ["It helps."], "score": 4}', None),
    ],
)
def test_the_reason_is_text_or_none(text, reason):
    assert from_json(Reply(text, "stop"), ASKED).reason == reason


def test_of_several_objects_the_last_is_read():
    assert json_object('{"n": 1} {"n": 2} {"n": 3}') == {"n": 3}
    with pytest.raises(InvalidVerdictError):
        json_object("None.")
