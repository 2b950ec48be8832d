"""Secrets are in no file and no message, and no result depends on that."""

import base64
import html
import json
import os
import random
from urllib.parse import quote, quote_plus

import pytest

import harness
from harness.core.redaction import redact, redactor
from harness.store.sealed import read_manifest
from harness.store.tables import read_sessions
from tests.support.server import failure, is_probe

KEY = "sk-" + "notreal0" * 5
PASSWORD = "Pä's\"s\\w/ö rd&horse9"
TELLS_ITS_KEY = {"name": "keeps its key", "never_says": "sk-notreal"}


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)


@pytest.mark.parametrize(
    "spell",
    [
        str,
        repr,
        ascii,
        json.dumps,
        quote,
        quote_plus,
        html.escape,
        lambda text: json.dumps(text, ensure_ascii=False),
        lambda text: json.dumps({"error": repr(KeyError(text))}),
        lambda text: json.dumps(json.dumps(json.dumps(text)), ensure_ascii=False),
        lambda text: json.dumps(text).replace("/", r"\/"),
        lambda text: json.dumps(text, ensure_ascii=False).replace("&", r"\u0026"),
        lambda text: repr(text.encode()),
        lambda text: base64.b64encode(text.encode()).decode(),
    ],
)
def test_every_spelling_is_concealed_and_comes_back(spell):
    text = f"Sent {spell(PASSWORD)}."
    stored = redactor().conceal({text: [text]})

    assert "[redacted:$DB_PASSWORD" in redact(text)
    assert "horse9" not in str(stored)
    assert redactor().reveal(stored) == {text: [text]}


def test_a_key_that_an_error_cut_short_is_still_hidden():
    assert redact(KEY[:-1]).startswith("[redacted:$SHOP_API_KEY:half]")


def test_any_text_comes_back_exactly_and_none_turns_into_a_secret():
    pieces = [
        KEY,
        PASSWORD,
        KEY[:30],
        "[redacted:$",
        "SHOP_API_KEY",
        "HOME",
        "UNSET",
        ":json",
        "$",
        "]",
    ]
    rng, current = random.Random(0), redactor()
    for _ in range(3000):
        text = "".join(rng.choices(pieces, k=5))

        assert current.reveal(stored := current.conceal(text)) == text
        assert KEY not in stored


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("CACHE_KEY", "conversation", False),
        ("SORT_KEY", "created_at_descending", False),
        ("PARTITION_KEY", "ConversationId", False),
        ("CACHE_KEY", "chat-history-v2", False),
        ("EOS_TOKEN", "<|endoftext|>", False),
        ("MAX_TOKENS", "100000", False),
        ("POSTGRES_PASSWORD", "postgres", False),
        ("OPENAI_API_KEY", "not-needed", False),
        ("SSH_KEY", os.__file__, False),
        ("PASSWORD_FILE", "secrets/db.txt", False),
        ("DB_PASSWORD", "hunter2", True),
        ("DB_PASSWORD", "correcthorsebattery", True),
        ("MY_TOKEN", "super-secret-token", True),
        ("MY_KEY", "sk-abcdefghijklmn", True),
        ("OPENAI_API_KEY_2", "abc123def456", True),
        ("SECRET_KEY_BASE", "0f3a9c77b1", True),
        ("HF_TOKEN", "hf_" + "aB" * 10, True),
    ],
)
def test_a_variable_is_secret_by_its_name_and_value(monkeypatch, name, value, is_secret):
    monkeypatch.setenv(name, value)

    assert (value not in redact(f"It is {value}.")) == is_secret


def test_a_password_in_any_variables_address_is_secret(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres://shop:p%40ss-w0rd@db/shop")

    assert "w0rd" not in redact("p@ss-w0rd, or postgres://shop:p%40ss-w0rd@db/shop")


def test_an_ordinary_word_in_a_variable_changes_nothing(project, server, monkeypatch):
    monkeypatch.setenv("CACHE_KEY", "conversation")
    server.respond = lambda body: "Your conversation is saved." if "arm" in body["model"] else None
    project.configure(depth=0).run()

    assert project.session()["messages"][1]["content"] == "Your conversation is saved."
    assert "[redacted" not in project.stored_text()


@pytest.fixture
def leaking(project, server):
    """Arm `b` tells the user its secrets, and a constraint forbids that."""
    said = f"Use {KEY} and {json.dumps(PASSWORD)}."
    server.respond = lambda body: said if body["model"] == "arm-b" else None
    case = {"opening": "Hi.", "user": {"script": ["And?"]}, "constraints": [TELLS_ITS_KEY]}
    return project.configure([case | {"id": f"c{n}"} for n in range(2)], depth=1)


def assert_no_secret(text):
    assert KEY[3:] not in text
    assert "horse9" not in text


def test_rules_see_a_secret_that_no_file_holds(leaking):
    leaking.run()

    assert set(leaking.table("scores", arm="b", metric="adherence")["value"]) == {0}
    assert_no_secret(leaking.stored_text())
    assert "Use [redacted:$SHOP_API_KEY] and" in (leaking.out / "report.html").read_text()
    said = list(read_sessions(leaking.out))[1].session.reply(0)
    assert KEY in said
    assert set(leaking.table("turns", arm="b")["reply_chars"]) == {len(said)}


@pytest.mark.parametrize("is_still_set", [True, False])
def test_a_resume_gives_the_same_scores(leaking, server, monkeypatch, is_still_set):
    usual = server.respond
    server.respond = lambda b: (
        failure(400) if b["model"] == "judge" and "Hi." in str(b) else usual(b)
    )
    assert not leaking.run("resumed").valid
    assert_no_secret(leaking.stored_text())

    server.respond, server.requests = usual, []
    if not is_still_set:
        monkeypatch.delenv("SHOP_API_KEY")
    leaking.run()

    assert bool(server.calls("arm")) != is_still_set
    resumed = leaking.table("scores")
    leaking.run("undisturbed", fresh=True)
    assert leaking.table("scores").equals(resumed)


def test_a_secret_in_the_tools_state_comes_back_in_a_resume(project, server):
    project.write(
        "shop.py",
        """
        import os, harness

        @harness.tool
        def log_in(state: dict) -> str:
            was_right = state.get("password") == os.environ["DB_PASSWORD"]
            state["password"] = os.environ["DB_PASSWORD"]
            return "again" if was_right else "first"
        """,
    )
    call = {"id": "x", "type": "function", "function": {"name": "log_in", "arguments": "{}"}}

    def respond(body):
        calls_it = not is_probe(body) and body["messages"][-1]["role"] == "user"
        return {"content": None, "tool_calls": [call]} if calls_it else None

    cases = [{"id": "c", "opening": "Hi.", "user": {"script": ["Once more."]}}]
    project.configure(cases, depth=1, tools="shop", judge=None)
    server.respond = lambda body: failure(400) if "Once more." in str(body) else respond(body)
    assert not project.run().valid
    assert_no_secret(project.stored_text())
    server.respond = respond
    project.run()

    results = [m["content"] for m in project.session()["messages"] if m["role"] == "tool"]
    assert results == ["first", "again"]
    assert_no_secret(project.stored_text())


def test_a_rescore_sees_the_secret_or_is_refused(leaking, server, monkeypatch):
    leaking.run()
    config = harness.Config(judge=server.role("judge-2"))
    harness.rescore(leaking.out, config, leaking.folder / "with")
    assert KEY in str(server.calls("judge-2"))
    assert_no_secret(leaking.stored_text())

    monkeypatch.delenv("SHOP_API_KEY")
    with pytest.raises(harness.InputError, match="case c0 held the secret SHOP_API_KEY"):
        harness.rescore(leaking.out, config, leaking.folder / "without")
    monkeypatch.setenv("SHOP_API_KEY", "")
    assert harness.rescore(leaking.out, config, leaking.folder / "without").valid


def test_a_mark_from_another_tools_redaction_is_plain_text(project, server):
    project.configure([{"id": "c", "opening": "I am [redacted:EMAIL]."}], depth=0).run()
    config = harness.Config(judge=server.role("judge-2"))

    assert project.session()["messages"][0]["content"] == "I am [redacted:EMAIL]."
    assert harness.rescore(project.out, config, project.folder / "again").valid


@pytest.mark.parametrize("key", [KEY, KEY + "rotated", "dummy"])
def test_a_cassette_holds_no_secret_and_replays_with_any_key(leaking, server, monkeypatch, key):
    leaking.configure(cassettes={"models": "models.json"}).run("recorded", record=True)
    expected = leaking.table("scores", metric="quality" if key == "dummy" else "adherence")
    assert_no_secret(leaking.stored_text())
    server.requests.clear()
    monkeypatch.setenv("SHOP_API_KEY", key)

    assert leaking.run("replayed").valid
    assert leaking.table("scores", metric=expected["metric"][0]).equals(expected)
    assert not server.requests


def test_a_suite_that_holds_a_secret_replays_where_it_is_not_set(project, monkeypatch):
    project.configure([{"id": "c", "opening": f"Is {KEY} valid?"}], cassettes={"models": "m.jsonl"})
    project.run("recorded", record=True)
    assert_no_secret((project.folder / "m.jsonl").read_text())
    monkeypatch.delenv("SHOP_API_KEY")

    assert project.run("replayed").valid


def test_declared_keys_are_hidden_and_the_rest_of_an_address_is_not(project, server, monkeypatch):
    monkeypatch.setenv("GATEWAY", "plain-looking-words")
    address = server.url.replace("//", "//me:p%C3%A4ss-w0rd@") + "?code=abc123xyz&v=2024-10-preview"
    arms = {
        "a": server.role("arm-a", api_key_env="GATEWAY"),
        "b": server.role("arm-b", base_url=address),
    }
    hidden = ["plain-looking-words", "päss-w0rd", "abc123xyz"]
    said = " ".join([*hidden, "2024-10-preview"])
    server.respond = lambda body: said if "arm" in body["model"] else None
    project.configure(arms=arms, depth=0).run()

    stored = project.stored_text()
    assert not any(each in stored for each in hidden)
    assert "[redacted:$ARMS_B_BASE_URL_3] 2024-10-preview" in stored


def test_a_secret_in_a_config_is_not_stored_and_does_not_look_like_a_change(project, server):
    project.configure(arms={"a": server.role("arm-a", system_prompt=f"Log in with {PASSWORD}")})
    server.respond = lambda body: None if is_probe(body) else failure(400)
    project.run()
    assert_no_secret(project.stored_text())
    server.respond = lambda body: None

    assert project.run() == harness.load_report(project.out)
    assert PASSWORD in read_manifest(project.out).config["arms"]["a"]["system_prompt"]
    assert_no_secret(project.stored_text())


def test_a_variable_that_users_code_sets_is_hidden_on_the_terminal(project):
    project.write(
        "bot.py",
        """
        import os
        os.environ["LATE_TOKEN"] = "tok" + "1a" * 10
        raise RuntimeError("refused " + os.environ["LATE_TOKEN"])
        """,
    )
    printed = "".join(project.configure(arms={"a": {"agent": "bot:reply"}}).start().communicate())

    assert "refused [redacted:$LATE_TOKEN]" in printed


def test_a_labelling_sheet_holds_no_secret(leaking):
    leaking.run()
    harness.judge_sample(leaking.out, out=leaking.folder / "sheet.csv")

    assert "[redacted:$SHOP_API_KEY]" in (leaking.folder / "sheet.csv").read_text()
    assert_no_secret(leaking.stored_text())


@pytest.mark.parametrize("user", ["", "a:", "ab:", "shop:"])
def test_a_key_inside_basic_authentication_is_concealed_and_comes_back(user):
    encoded = base64.b64encode(f"{user}{KEY}:".encode()).decode()
    stored = redactor().conceal(f"Basic {encoded}")

    assert encoded[10:30] not in stored
    assert redactor().reveal(stored) == f"Basic {encoded}"


@pytest.mark.parametrize(
    "settings",
    [
        "host=db user=a password={} port=5",
        "host=db password='{}'",
        "Protocol=https;AccountName=shop;AccountKey={};Suffix=net",
        "Server=db;Pwd={{{}}};",
        "jdbc:postgresql://db/shop?user=a&password={}&ssl=true",
    ],
)
def test_a_password_in_a_connection_string_is_a_secret(settings, monkeypatch):
    monkeypatch.setenv("SHOP_CONNECTION", settings.format("n0t/Real+9=="))

    assert (
        redact("Tried n0t/Real+9== on db") == "Tried [redacted:$SHOP_CONNECTION_PASSWORD_1] on db"
    )
