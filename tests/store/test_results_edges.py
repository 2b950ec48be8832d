"""Which cases are the same in two runs, and which constraints a stored turn broke."""

from harness.store.results import read_run, same_cases


def test_a_case_is_the_same_by_its_id_and_its_hash_in_the_new_order():
    old = {"a": "1", "b": "2", "edited": "3", "removed": "4"}
    assert same_cases(old, {"b": "2", "added": "4", "edited": "5", "a": "1"}) == ["b", "a"]


def test_broken_constraints_are_read_by_name_whatever_the_names_hold(project):
    names = ["a", "a, b", "a, b, c", "(x), y", "two\nlines", "broke: z"]
    broken = [[], *([name] for name in names), ["a, b", "(x), y", "two\nlines"], ["broke: z", "a"]]
    cases = [
        {
            "id": f"c{n}",
            "opening": "Hello",
            "constraints": [
                {"name": "kept", "says": "Yes"},
                *({"name": name, "says": "No"} for name in own),
            ],
        }
        for n, own in enumerate(broken)
    ]
    project.write("bot.py", "def reply(messages): return 'Yes'\ndef ok(view): return True")
    settings = {
        "arms": {"a": {"agent": "bot:reply"}},
        "checks": [{"name": "ok", "python": "bot:ok"}],
    }
    run = project.configure(cases, depth=0, user=None, judge=None, **settings).run().run

    scores = read_run(run).scores
    assert scores.filter(metric="adherence")["broke"].to_list() == [None, *broken[1:]]
    assert scores.filter(metric="ok")["broke"].to_list() == [None] * len(broken)
