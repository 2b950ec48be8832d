from datetime import UTC, datetime

import numpy as np
import pytest

import harness
from harness.core.instrument import Part
from harness.trends.rendering import render_trend
from tests.support.browser import open_page
from tests.support.runs import make_results, write_run


@pytest.fixture(scope="module")
def trend(tmp_path_factory):
    """Four nights, of which the last two have another judge."""
    store, rng = tmp_path_factory.mktemp("runs"), np.random.default_rng(0)
    for day in range(1, 5):
        results = make_results(
            {"[bold]bot": rng.normal(day / 2, 0.1, (10, 2))},
            parts={"judge": Part.of("judge", day > 2)},
            created_at=datetime(2026, 3, day, tzinfo=UTC),
        )
        write_run(store / f"night-{day}", results)
    return harness.trend(store)


def test_the_terminal_names_the_break(trend, printed):
    text = printed(render_trend(trend))
    assert "[bold]bot" in text
    assert text.count("┊") == 1
    assert "2026-03-03 00:00: the instrument changed (judge)" in text


def test_no_line_joins_two_instruments(trend, browser):
    with open_page(trend.page, browser=browser) as page:
        lines = page.locator(".scatterlayer .trace:has(.point)").all()
        assert [line.locator(".point").count() for line in lines] == [2, 2]
        assert "night-4" in page.inner_text("tbody tr")
