"""What each change costs, and that the result is that of a run which reuses nothing."""

import json
import random

import pytest

import harness
from tests.reuse.nights import criterion
from tests.support.projects import simple_cases
from tests.support.server import verdict

SPEAKERS = ("user", "assistant") * 2
NIGHT = {"arm": 24, "user": 16, "judge": 24}


def test_a_second_night_costs_nothing_and_a_fresh_one_everything(nights):
    assert nights.run() == NIGHT
    first = nights.tables()
    assert nights.run() == {}
    assert nights.tables() == first
    assert nights.run(fresh=True) == NIGHT


def test_new_cases_cost_only_themselves_wherever_they_stand(nights):
    nights.run()
    nights.project.configure(cases=simple_cases(5)[::-1])
    assert nights.run() == {"arm": 6, "user": 4, "judge": 6}
    nights.assert_as_fresh()


def test_a_new_arm_costs_only_itself(nights):
    nights.run()
    nights.project.configure(arms=nights.arms("c", "a", "b"))
    assert nights.run() == {"arm": 12, "user": 8, "judge": 12}
    nights.assert_as_fresh()


def test_a_deeper_run_costs_the_added_turn(nights):
    nights.run()
    assert nights.run(depth=3) == {"arm": 8, "user": 8, "judge": 8}


def test_a_new_criterion_costs_only_itself(nights):
    nights.rubric(criterion("kind"))
    nights.run()
    nights.rubric(criterion("brief"), criterion("kind"))
    assert nights.run() == {"judge": 24}
    nights.assert_as_fresh()


def test_criteria_share_the_transcript_in_a_prefix_cache(nights):
    nights.rubric(criterion("kind"), criterion("brief"))
    nights.run()
    asked = [body["messages"] for body in nights.server.calls("judge")]
    starts = {(m[0]["content"], m[1]["content"].partition("Rate the last")[0]) for m in asked}
    assert len(starts) == len(asked) / 2
    assert all(("Very kind" in m[1]["content"]) != ("Very brief" in str(m)) for m in asked)


def test_a_rescore_of_the_pin_and_the_reruns_pays_for_the_new_criterion(nights):
    project = nights.project.configure(arms=nights.arms("a"), seed=7)
    nights.rubric(criterion("kind"))
    nights.run()
    harness.pin(project.out)
    harness.noise(project.path, reruns=3)
    nights.rubric(criterion("kind"), criterion("brief"))

    def rescore(name, **options):
        source, project.out = project.out.with_name("night-1"), project.out.with_name(name)
        return nights.paid(lambda: harness.rescore(source, project.path, project.out, **options))

    assert rescore("again", baseline=True) == {"judge": 12 + 3 * 12}
    scores = project.table("scores")
    assert rescore("fresh", fresh=True) == {"judge": 24}
    assert project.table("scores").equals(scores)
    assert nights.run() == {}


def test_a_sweep_reuses_a_run(nights):
    nights.run()
    sweep = {"budgets": [12], "depths": [2]}
    assert nights.paid(lambda: harness.sweep(nights.project.path, **sweep)) == {}
    assert nights.paid(lambda: harness.sweep(nights.project.path, fresh=True, **sweep)) == NIGHT


def test_curating_again_pays_for_the_new_conversation(nights):
    folder = nights.project.folder
    topics = ["Plan a trip to Porto", "Why does my loop never end", "Write a toast for my sister"]

    def curate(name, chosen, **options):
        chats = (
            [{"role": role, "content": f"{text} {n}"} for n, role in enumerate(SPEAKERS)]
            for text in chosen
        )
        lines = (json.dumps({"messages": messages}) + "\n" for messages in chats)
        nights.project.write("log.jsonl", "".join(lines))
        given = folder / "log.jsonl", nights.project.path, 5, folder / f"{name}.jsonl"
        return nights.paid(lambda: harness.curate_suite(*given, **options)).get("judge", 0)

    brief = '{"goal": "Get help."}'
    nights.server.respond = lambda body: brief if "Describe the user" in str(body) else None
    before = curate("first", topics[1:])
    added = curate("second", topics)
    assert all(topics[0] in str(body) for body in nights.server.calls("judge"))
    assert 0 < added == curate("fresh", topics, fresh=True) - before
    assert (folder / "second.jsonl").read_text() == (folder / "fresh.jsonl").read_text()


AGENT = """
    from pathlib import Path

    def reply(messages):
        case = int(messages[0]["content"].split()[1].rstrip(":"))
        return f"Reply {len(messages)}" + (Path(__file__).with_name("extra.txt").read_text() if case % 10 == 0 else "")
"""  # noqa: E501


def test_an_agent_that_changes_in_a_tenth_of_the_cases_costs_a_tenth(nights):
    nights.project.write("changing.py", AGENT)
    nights.project.write("extra.txt", ".")
    nights.project.configure(cases=simple_cases(20), arms={"mine": {"agent": "changing:reply"}})
    assert nights.run() == {"user": 40, "judge": 60}
    nights.project.write("extra.txt", "!")
    assert nights.run() == {"user": 4, "judge": 6}


FILES = {
    "shop_bot.py": """
        from pathlib import Path

        def reply(messages, state, seed, case, params):
            state["turns"] = state.get("turns", 0) + 1
            if messages[-1]["role"] == "user":
                call = {"id": "", "type": "function", "function": {"name": "stock", "arguments": "{}"}}
                return {"role": "assistant", "content": "", "tool_calls": [call]}
            greeting = Path(__file__).with_name("greeting.txt").read_text()
            return f"code-0 {greeting} {params} {case.metadata} {state} {seed} {messages[-1]['content']}"
    """,  # noqa: E501
    "shop_tools.py": '''
        from pathlib import Path
        from harness import tool

        @tool
        def stock(state):
            """Description-0."""
            state["asked"] = state.get("asked", 0) + 1
            return f"tool-0 {state} " + Path(__file__).with_name("stock.txt").read_text()
    ''',
    "greeting.txt": "greeting-0",
    "stock.txt": "stock-0",
    "rubric.yaml": """
        {name: r, version: 1, guidance: guidance-0, criteria: [
          {name: kind, question: question-0, anchors: {0: anchor-0, 4: Yes it is}}]}
    """,
    "suite.jsonl": '{"id": "one", "opening": "opening-0", "user": {"goal": "goal-0"}, '
    '"metadata": {"k": "metadata-0"}, "state": {"k": "state-0"}}',
    "harness.yaml": """
        suite: suite.jsonl
        depth: 1
        seed: 10
        tools: shop_tools
        arms:
          model: {model: arm, base_url: URL, revision: weights-0, system_prompt: prompt-0,
                  temperature: 0.20, extra_body: {k: body-0}}
          agent: {agent: "shop_bot:reply", revision: "1", params: {k: params-0}}
        user: {model: user, base_url: URL, instructions: instructions-0, top_p: 0.30}
        judge: {model: judge, base_url: URL, rubric: rubric.yaml, revision: judging-0, top_p: 0.40}
    """,
}
WORDS = "code tool greeting stock anchor opening metadata weights prompt params judging"
EDITS = [*(f"{word}-0" for word in WORDS.split()), "seed: 10", "0.20"]


def test_no_edit_of_any_one_input_gets_a_stale_answer(nights):
    project, server = nights.project, nights.server
    files = {name: text.replace("URL", server.url) for name, text in FILES.items()}

    def respond(body):
        """Answer by all of the request, and by the weights that the config declares."""
        role = {"arm": "weights-1", "judge": "judging-1"}.get(body["model"], "none")
        draw = random.Random(json.dumps([body, role in files["harness.yaml"]], sort_keys=True))
        if body["model"] == "judge":
            top = 1 if "1 is yes" in body["messages"][-1]["content"] else 4
            return verdict(body, draw.randrange(top * 100) / 100)
        return f"Text {draw.random()}."

    server.respond = respond
    for name, text in files.items():
        project.write(name, text)
    nights.run()
    for old in random.Random(0).sample(EDITS, len(EDITS)):
        before = nights.tables()
        [name] = [name for name, text in files.items() if old in text]
        files[name] = files[name].replace(old, f"{old[:-1]}1")
        project.write(name, files[name])
        nights.run()
        assert nights.tables() != before, old
        nights.assert_as_fresh()
    assert nights.run() == {}
    assert nights.result.tokens["arm"].reused == nights.result.tokens["arm"].calls


@pytest.mark.parametrize("role", ["judge", "user"])
def test_new_weights_behind_an_old_name_are_asked_again(nights, role):
    nights.run()

    def respond(body):
        if body["model"] != role:
            return None
        return verdict(body, 0) if role == "judge" else "Something else, entirely."

    nights.server.respond = respond
    assert nights.run()[role] == NIGHT[role]


def test_no_check_is_made_twice_in_a_night_on_which_the_pinned_arm_plays_new_cases(nights):
    project, server = nights.project.configure(arms=nights.arms("a")), nights.server
    nights.run()
    harness.pin(project.out)
    nights.run()
    usual = len(server.requests)
    assert usual <= 44
    greetings = [
        json.dumps(b) for b in server.requests if b["messages"][-1]["content"] == "Say OK."
    ]
    assert len(greetings) == len(set(greetings))
    usual += 2  # an arm that plays is also asked for code words, to see whether prompts are cut
    project.configure(simple_cases(5), arms=nights.arms("a", system_prompt="Be brief."))
    assert nights.run() == {"arm": 18, "user": 12, "judge": 18}
    assert len(server.requests) - len(server.calls()) == usual
    project.configure([*simple_cases(4), simple_cases(6)[5]], arms=nights.arms("a"))
    nights.run()
    usual += 18  # the judge is also checked on the last night's scores
    assert len(server.requests) - len(server.calls()) == usual
