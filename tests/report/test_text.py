import pytest

from harness.core.wording import number, percent, share
from harness.report.blocks import Listing
from harness.report.terminal import as_text
from harness.report.text import figure_columns, plain, sparkline


@pytest.mark.parametrize(
    ("value", "text"),
    [(1234.567, "+1,234.57"), (-0.004, "-0.004"), (0.0, "0.00"), (-1e-9, "0.00"), (None, "–")],
)
def test_a_small_number_keeps_its_sign_and_zero_has_none(value, text):
    assert number(value, signed=True) == text


def test_only_none_and_all_read_as_0_and_100_percent():
    assert share(34, 40) == "34 of 40 (85%)"
    assert share(0, 0) == "0 of 0"
    assert [percent(v) for v in (0, 0.001, 0.9998, 1)] == ["0%", "0.1%", "99.98%", "100%"]


def test_control_codes_are_spelt_out():
    assert plain("a\x1b[2J\u202e\ud800\r\n\tb") == "a\\x1b[2J\\u202e\\ud800\n\tb"


def test_figures_align_right_and_names_do_not():
    assert figure_columns([["7", "3d4b10e0", "-0.5 [1, 2]", 1200], ["8", "x", "–", 3]]) == {2, 3}


def test_a_tight_table_folds_names_and_keeps_figures_whole():
    figure = "+0.123 [-0.100, +0.346]"
    text = as_text([Listing(["Arm", "One", "Two"], [["z" * 70, figure, figure]])])
    assert text.count(figure) == 2
    assert text.count("z") == 70


def test_a_sparkline_spans_its_range():
    assert sparkline([0, None, 4], 0, 4) == "▁ █"
    assert sparkline([2, 2], 2, 2) == "▄▄"
