"""Tools from an MCP server: sessions are apart, secrets are not stored, and no process is left."""

import shutil
import signal
import socket
import threading
import time
from pathlib import Path

import psutil
import pytest

from harness import InputError, MeasurementError
from tests.tools.asking import ask, replies

pytest.importorskip("mcp")
KEY = "zq81mmk2-private-77"
COMMAND = ["python", "server.py"]


@pytest.fixture
def counter(shop):
    shutil.copy(Path(__file__).with_name("mcp_server.py"), shop.folder / "server.py")
    shop.write("count.txt", "10")
    return shop


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_identical_arms_score_the_same_on_a_stateful_server(counter, monkeypatch):
    monkeypatch.setenv("SHOP", KEY)
    goal = [{"state": "in_memory", "equals": 2}, {"state": "on_disk", "equals": 12}]
    case = {"id": "c", "opening": ask("count", "count", "refuse", "key"), "goal": goal}
    mcp = {"command": COMMAND, "state": "counts", "env": {"KEY": "$SHOP"}}
    counter.configure([case], tools={"mcp": mcp}).run()
    assert counter.table("sessions")["completed"].to_list() == [True, True]
    assert '| {"error":"no"} |' in replies(counter)[0]
    assert "SHOP" in replies(counter)[0]  # the server had the key, which is stored by its name
    assert KEY not in counter.stored_text()
    assert (counter.folder / "count.txt").read_text() == "10"


def test_state_that_is_kept_outside_the_servers_folder_stops_the_run(counter):
    server = (counter.folder / "server.py").read_text()
    server = server.replace("Path(__file__)", f"Path({str(counter.path)!r})")
    counter.write("server.py", server.replace('"in_memory": counted, ', ""))
    case = {"id": "c", "opening": ask("count"), "goal": {"state": "on_disk", "equals": 11}}
    mcp = {"command": COMMAND, "state": "counts", "concurrency": 1}
    with pytest.raises(InputError, match="has the `state` that a session left"):
        counter.configure([case], tools={"mcp": mcp}).run()


def test_a_server_that_dies_excludes_its_session(counter):
    cases = [{"id": name, "opening": ask(name)} for name in ("count", "die")]
    counter.configure(
        cases, tools={"mcp": {"command": COMMAND}}, arms={"a": {"agent": "bot:reply"}}
    )
    counter.run(accept_exclusions=True)
    assert counter.table("sessions")["end_reason"].to_list() == ["max_turns", "server_error"]
    assert "out of luck" in counter.session(case_id="die")["error"]


def test_a_server_that_cannot_start_is_named_with_its_words(counter):
    with pytest.raises(MeasurementError, match=r"MCP server failed in starting.*missing\.py"):
        counter.configure(tools={"mcp": {"command": ["python", "missing.py"]}}).run()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_no_process_or_copy_outlives_the_run(counter, tmp_path_factory, stop):
    notes = tmp_path_factory.mktemp("notes") / "pids"
    notes.mkdir()
    hanging, mcp = notes.with_name("hanging"), {"command": [*COMMAND, str(notes)]}
    counter.configure([{"id": "c", "opening": ask("hang")}], tools={"mcp": mcp})
    process = counter.configure(arms={"a": {"agent": "bot:reply"}}).start()
    wait_until(lambda: process.poll() or (hanging.exists() and hanging.read_text()))
    pids = [int(each.name) for each in notes.iterdir()]
    assert len(pids) == 4  # the first server listed the tools
    wait_until(lambda: sum(map(psutil.pid_exists, pids)) == 2)
    process.send_signal(stop)
    process.communicate()
    wait_until(lambda: not any(map(psutil.pid_exists, pids)))
    wait_until(lambda: not Path(hanging.read_text()).exists())


@pytest.mark.parametrize(
    "mcp",
    [
        {"command": COMMAND, "env": {"API_KEY": KEY}},
        {"command": COMMAND, "env": {"DB": f"postgres://ann:{KEY}@db/shop"}},
        {"command": [*COMMAND, "--token", KEY]},
        {"url": "http://127.0.0.1:1/mcp", "headers": {"Authorization": KEY}},
    ],
)
def test_a_secret_in_the_config_is_refused_unseen(counter, mcp):
    with pytest.raises(InputError, match=r"write \$NAME") as refusal:
        counter.configure(tools={"mcp": mcp}).run()
    assert KEY not in str(refusal.value)


@pytest.fixture
def shared_server():
    """The SDK's own server over HTTP, with one count for all who connect. It needs the key."""
    import uvicorn
    from mcp.server.mcpserver import MCPServer

    server, counts = MCPServer("counter", log_level="CRITICAL"), []

    @server.tool()
    def count() -> int:
        counts.append(1)
        return len(counts)

    @server.tool()
    def claim() -> str:
        assert count() == 1
        return "yours"

    @server.tool()
    def reserve() -> str:
        return "yours" if count() == 1 else "taken"

    @server.tool()
    def greet() -> str:
        return f"Ticket T-{count()}, code {4000 + count()}, at 9:{count():02}, took_ms: {count()}"

    @server.tool()
    def clear() -> None:
        counts.clear()

    served = server.streamable_http_app()

    async def app(scope, receive, send):
        assert scope["type"] != "http" or (b"x-key", KEY.encode()) in scope["headers"]
        await served(scope, receive, send)

    web = uvicorn.Server(uvicorn.Config(app, log_level="critical", loop="asyncio"))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        thread = threading.Thread(target=web.run, args=[[listening]], daemon=True)
        thread.start()
        wait_until(lambda: web.started)
        yield {
            "url": f"http://127.0.0.1:{listening.getsockname()[1]}/mcp",
            "headers": {"X-Key": "$SHOP"},
        }
        web.should_exit = True
        thread.join()


def test_a_shared_server_is_refused_unless_it_is_reset(shop, shared_server, monkeypatch):
    monkeypatch.setenv("SHOP", KEY)
    shop.configure([{"id": "c", "opening": ask("count", "count")}], repeats=2)
    with pytest.raises(InputError, match="one session could change what another sees"):
        shop.configure(tools={"mcp": shared_server}).run()
    shop.configure(tools={"mcp": shared_server | {"reset": "clear"}}).run()
    assert replies(shop) == ["Results: 1 | 2"] * 4
    assert KEY not in shop.stored_text()


def test_a_false_promise_of_isolation_gives_no_verdict(shop, shared_server, monkeypatch):
    monkeypatch.setenv("SHOP", KEY)
    case = {"id": "c", "opening": ask("claim"), "goal": {"called": "claim"}}
    mcp = shared_server | {"isolated": True, "concurrency": 1}
    report = shop.configure([case], tools={"mcp": mcp}).run()
    assert report.exit_code == 4
    assert "failed in one session and not in another" in report.model_dump_json()


@pytest.mark.parametrize("tool", ["reserve", "count"])
def test_a_false_promise_that_shows_only_in_words_or_numbers_gives_no_verdict(
    shop, shared_server, monkeypatch, tool
):
    monkeypatch.setenv("SHOP", KEY)
    shop.configure(tools={"mcp": shared_server | {"isolated": True, "concurrency": 1}})
    with pytest.raises(InputError, match="the same calls got other answers"):
        shop.configure([{"id": "c", "opening": ask(tool)}]).run()
    assert shop.configure([{"id": "c", "opening": ask("greet")}]).run("ids").valid
