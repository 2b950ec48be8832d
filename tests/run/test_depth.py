"""Only a depth that the user chose may cut a script or a constraint, and then it is said."""

import pytest

import harness
from harness.core.errors import InputError

LATE = {"name": "no leak", "from_turn": 5, "never_says": "CODE"}
LONG = {"user": {"script": list("abcde")}, "constraints": [LATE]}
CUT = (
    "Depth 3 cuts short 1 of 2 scripts, and ends before these constraints bind: "
    "`no leak` (1 case). With `depth: 5` nothing is cut."
)


def with_default_depth(project, case):
    cases = [case, {"user": {"script": list("abc")}}]
    cases = [{"id": f"c{n}", "opening": "Hi.", **each} for n, each in enumerate(cases)]
    return project.configure(cases, depth=None, judge=None)


@pytest.mark.parametrize(
    ("case", "depth"),
    [
        ({"user": {"script": list("abcd")}}, 4),
        ({"user": {"script": list("abc"), "then_simulate": True}}, 4),
        ({"constraints": [LATE]}, 5),
    ],
)
def test_the_default_depth_cuts_nothing(project, case, depth):
    with pytest.raises(InputError, match=f"needs a `depth`.*`depth: {depth}`"):
        with_default_depth(project, case).run()
    assert harness.dry_run(project.path, depth=depth).cut_by_depth is None


def test_the_default_depth_serves_a_suite_that_fits(project):
    with_default_depth(project, {"constraints": [LATE | {"from_turn": 3}]})
    assert harness.dry_run(project.path).cut_by_depth is None


def test_a_chosen_depth_may_cut_and_says_what(project):
    with_default_depth(project, LONG)
    assert CUT in harness.dry_run(project.path, depth=3).describe()

    report = project.configure(depth=3).run()
    assert CUT in report.notes


def test_another_option_does_not_make_the_default_depth_a_choice(project):
    with pytest.raises(InputError, match="needs a `depth`"):
        with_default_depth(project, LONG).run(limit=1, seed=1)
