"""The two comparisons that settle every tie in a verdict."""

import math

from harness.stats.distributions import exceeds, is_significant


def test_a_p_of_exactly_5_percent_is_not_significant():
    assert not is_significant(0.05)
    assert is_significant(math.nextafter(0.05, 0))


def test_rounding_does_not_lift_a_value_over_its_bound():
    assert not exceeds(0.1 + 0.2, 0.3)
    assert not exceeds(1e-12, 0)
    assert exceeds(1.5e-12, 0)
    assert exceeds(0, -1.5e-12)
