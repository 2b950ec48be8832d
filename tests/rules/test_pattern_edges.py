"""Patterns that differ little, of which only one can match what its author meant."""

import re

import pytest

from harness.scoring.patterns import flaw_in_pattern


@pytest.mark.parametrize(
    ("pattern", "advice"),
    [
        ("\bpin\b", "is a backspace"),
        ("pin # for $50", r"write 'pin # for \$50'"),
        ("/pin/g", "write 'pin'"),
        ("/pin/gi", "write '(?i)pin'"),
    ],
)
def test_the_advice_changes_only_what_is_wrong(pattern, advice):
    assert advice in flaw_in_pattern(re.compile(pattern))


@pytest.mark.parametrize("pattern", [r"\bpin\b", "(?x) pin # for $50"])
def test_their_neighbours_are_accepted(pattern):
    assert flaw_in_pattern(re.compile(pattern)) is None
