from datetime import UTC, datetime

import numpy as np
import pytest

import harness
from harness.core.instrument import Part
from tests.support.runs import make_results, write_run


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """In `wide`, the arm `new` loses more with each case, and fails on c3 by its own fault."""
    store, rng = tmp_path_factory.mktemp("viewed") / "runs", np.random.default_rng(0)
    old = rng.normal(3, 0.01, (60, 2, 2))
    arms = {"old": old, "b": old, "c": old, "new": old - np.arange(60)[:, None, None] / 50}
    wide = make_results(
        arms,
        completed=dict.fromkeys(arms, True) | {"new": np.arange(60) >= 5},
        end_reasons={"new": ["", "", "", "arm_error"] + [""] * 56},
        tags=[{"language": "de" if index % 20 == 0 else "en"} for index in range(60)],
        created_at=datetime(2026, 3, 1, tzinfo=UTC),
        id="wide",  # which decides the order of the turns to label
    )
    write_run(store / "wide", wide)
    config = harness.Config(store=store)
    for day, name in enumerate(["release", "night", "rejudged"]):
        results = make_results(
            {"bot": rng.normal(3 - day / 2, 0.3, (12, 2))},
            parts={"judge": Part.of("judge", name == "rejudged")},
            created_at=datetime(2026, 3, 2 + day, tzinfo=UTC),
        )
        write_run(store / name, results, config)
        if name == "release":
            harness.pin(store / name)
    return store


@pytest.fixture(scope="session")
def viewer(store):
    with harness.view(store) as running:
        yield running
