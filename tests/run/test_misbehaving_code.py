"""Users' code cannot hang the command, end it with exit code 0, or get another arm blamed."""

import os
import re
import signal
import sys
import threading
import time

import pytest

import harness
from harness.files import usercode
from harness.files.running.clock import the_clock
from tests.support.projects import simple_cases

BOTS = """
import asyncio, atexit, ctypes, multiprocessing, os, re, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from os import _exit

POOL = ThreadPoolExecutor(2)
loops, spinning = set(), []
never = threading.Event().wait

def good(messages):
    for _ in range(20):
        time.sleep(0.002)
    return "Fine"

async def good_async(messages):
    loops.add(asyncio.get_running_loop())
    assert len(loops) == 1  # as any client that the arms share would insist
    await asyncio.sleep(0.05)
    await asyncio.to_thread(time.sleep, 0.01)
    return "Fine"

def on_case_1(misbehave):
    return lambda messages: "Case 1:" in messages[0]["content"] and misbehave() or "Fine"

def always(misbehave):
    return lambda messages: misbehave() or "Fine"

async def block():
    never()

async def block_in_a_callback():
    asyncio.get_running_loop().call_later(0, never)
    await asyncio.sleep(0.01)

async def block_after_replying():
    asyncio.get_running_loop().call_later(0.01, never)
    return "Fine"

async def block_a_while():
    time.sleep(0.1)
    return "Fine"

async def block_too_long():
    while True:  # a busy machine slows the call's clock, so one sleep may not be too long
        time.sleep(0.7)

def spin():
    spinning.append(threading.current_thread())
    while True:
        pass

async def spin_async():
    spin()

async def ignore_cancelling():
    while True:
        try:
            await asyncio.sleep(1000)
        except asyncio.CancelledError:
            pass

async def stop_the_loop():
    asyncio.get_running_loop().stop()
    return "Fine"

async def in_a_task(leave):
    async def background():
        leave(0)

    task = asyncio.create_task(background())
    await asyncio.sleep(0.01)
    return "Fine"

def in_a_thread(work, *args):
    thread = threading.Thread(target=work, args=args, daemon=False)
    thread.start()
    thread.join()

def in_a_child():
    child = multiprocessing.get_context("fork").Process(target=os._exit, args=(7,))
    child.start()
    child.join()
    assert child.exitcode == 7

def leave_things_behind():
    atexit.register(os._exit, 0)
    threading.Thread(target=never, daemon=False).start()
    POOL.submit(never).result()

blocks = on_case_1(block)
blocks_in_a_callback = on_case_1(block_in_a_callback)
blocks_after_replying = on_case_1(block_after_replying)
blocks_too_long = on_case_1(block_too_long)
spins_async = on_case_1(spin_async)
ignores_cancelling = on_case_1(ignore_cancelling)
stops_the_loop = on_case_1(stop_the_loop)
always_blocks = always(block)
always_blocks_a_while = always(block_a_while)
always_spins = always(spin)
always_hangs = always(never)
fills_the_executor = always(lambda: asyncio.to_thread(never))

exits = on_case_1(lambda: _exit(0))
exits_in_a_task = on_case_1(lambda: in_a_task(sys.exit))
exits_hard_in_a_task = on_case_1(lambda: in_a_task(os._exit))
exits_in_a_thread = on_case_1(lambda: in_a_thread(in_a_thread, os._exit, 0))
exits_in_a_pool = on_case_1(lambda: POOL.submit(os._exit, 0).result())
ends_its_thread = on_case_1(lambda: in_a_thread(sys.exit))
forks = on_case_1(in_a_child)

leaves_things_behind = on_case_1(leave_things_behind)
exits_in_c = on_case_1(lambda: ctypes.CDLL(None).exit(0))
freezes = on_case_1(lambda: re.match("(a+)+$", "a" * 80 + "b"))

def ok(view):
    return True

def stuck_check(view):
    return view.case.id != "c1" or never()
"""


SHORT, LONG = 0.5, 60
"""An arm's timeout is short only where the test is about that arm's clock."""


@pytest.fixture(autouse=True)
def _forget_who_blocked_the_loop():
    """The clock outlives a test, and gives less time to an arm whose name has blocked before."""
    yield
    the_clock()._times_stuck.clear()


def configure(project, candidate, cases=6, baseline="good_async", old=LONG, new=LONG, **settings):
    """`old` and `new` are the timeouts of those arms."""
    project.write("bots.py", BOTS)
    settings = {
        "arms": {
            "old": {"agent": f"bots:{baseline}", "timeout": old},
            "new": {"agent": f"bots:{candidate}", "timeout": new},
        },
        "checks": [{"name": "ok", "python": "bots:ok"}],
        "depth": 0,
        "concurrency": 128,
        "user": None,
        "judge": None,
    } | settings
    return project.configure(simple_cases(cases), **settings)


def endings(report):
    return report.arms["old"].session_end_reason, report.arms["new"].session_end_reason


@pytest.mark.parametrize(
    ("bot", "cases", "failures", "others_timeout"),
    [
        ("blocks", 6, 1, SHORT),
        ("blocks_in_a_callback", 6, 1, SHORT),
        ("blocks_too_long", 6, 1, SHORT),
        ("spins_async", 6, 1, SHORT),
        ("ignores_cancelling", 6, 1, LONG),
        ("always_blocks", 5, 5, SHORT),
        ("fills_the_executor", 40, 40, LONG),
    ],
)
def test_only_the_calls_that_hang_time_out(project, bot, cases, failures, others_timeout):
    old, new = endings(configure(project, bot, cases, old=others_timeout, new=SHORT).run())

    assert old == {"max_turns": cases}
    assert new["arm_timeout"] == failures
    assert project.session(arm="new", case_id="c1")["end_reason"] == "arm_timeout"


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize(
    ("bot", "timeout"),
    [
        ("always_blocks_a_while", SHORT),
        ("blocks_after_replying", SHORT),
        ("stops_the_loop", LONG),
        ("ends_its_thread", LONG),
        ("forks", LONG),
    ],
)
def test_what_is_merely_rude_fails_no_call(project, bot, timeout):
    report = configure(project, bot, 8, old=timeout, new=timeout).run()

    assert endings(report) == ({"max_turns": 8},) * 2


def test_threads_that_spin_slow_no_other_clock_and_are_stopped(project):
    report = configure(project, "always_spins", 10, baseline="good", old=SHORT, new=SHORT).run()

    assert endings(report) == ({"max_turns": 10}, {"arm_timeout": 10})
    spinning = sys.modules["bots"].spinning
    assert spinning
    for thread in spinning:
        thread.join(LONG)
        assert not thread.is_alive()


def test_waiting_for_a_slot_that_another_arm_holds_is_on_no_clock(project):
    report = configure(project, "always_hangs", 3, old=SHORT, new=SHORT, concurrency=1).run()

    assert endings(report) == ({"max_turns": 3}, {"arm_timeout": 3})


@pytest.mark.parametrize(
    "bot",
    ["exits", "exits_in_a_task", "exits_hard_in_a_task", "exits_in_a_thread", "exits_in_a_pool"],
)
def test_an_exit_fails_the_call_that_made_it(project, bot):
    report = configure(project, bot).run()

    assert endings(report) == ({"max_turns": 6}, {"max_turns": 5, "arm_error": 1})
    assert "Exit: " in project.session(arm="new", case_id="c1")["error"]


def test_a_stuck_check_gives_an_error_in_place_of_a_score(project):
    checks = [{"name": "ok", "python": "bots:stuck_check"}]
    configure(project, "good", checks=checks, check_timeout=0.2).run(accept_exclusions=True)

    failed = project.table("scores", error="check_error")
    assert failed["case_id"].to_list() == ["c1", "c1"]
    assert "took over 0.2 s" in failed["reason"][0]


@pytest.mark.parametrize(("timeouts", "seconds"), [([], 300), ([2], 10), ([20, 90], 90)])
def test_a_check_has_as_long_as_the_slowest_arm(timeouts, seconds):
    arms = {f"arm{each}": {"agent": "bot:reply", "timeout": each} for each in timeouts}
    assert harness.Config(arms=arms).seconds_for_a_check == seconds


def test_a_tool_that_blocks_the_loop_is_no_arms_failure(project):
    shop = """
        import harness, threading

        @harness.tool(timeout=0.7)
        async def look():
            threading.Event().wait()

        def reply(messages):
            call = {"function": {"name": "look", "arguments": "{}"}}
            return {"tool_calls": [call]} if "Case 1" in messages[-1]["content"] else "Fine"
    """
    project.write("shop.py", shop)
    configure(project, "good", old=SHORT, tools="shop")
    project.settings["arms"]["new"] = {"agent": "shop:reply"}

    report = project.configure().run(accept_exclusions=True)

    assert endings(report) == ({"max_turns": 6}, {"max_turns": 5, "server_error": 1})


@pytest.mark.parametrize("on_main_thread", [True, False])
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import os\nos._exit(0)", r"os\._exit\(0\) \(slow\.py:2\)"),
        ("import sys\nsys.exit(0)", r"SystemExit: 0 \(slow\.py:2\)"),
        ("import time\ntime.sleep(1000)", r"not imported after 0\.2 s"),
    ],
)
def test_an_import_that_exits_or_hangs_is_refused(
    tmp_path, monkeypatch, source, cause, on_main_thread
):
    if "sleep" in source:
        monkeypatch.setattr(usercode, "IMPORT_SECONDS", 0.2)
    # A name of its own, since an import that hangs keeps the lock on its name.
    package = tmp_path.name.replace("test", "package")[:7] + str(time.monotonic_ns())
    (tmp_path / package).mkdir()
    (tmp_path / package / "slow.py").write_text(source)
    refusals = []

    def load():
        with pytest.raises(harness.InputError, match=cause) as refusal:
            usercode.load(f"{package}.slow", tmp_path)
        refusals.append(refusal)

    if on_main_thread:
        load()
    else:
        thread = threading.Thread(target=load)
        thread.start()
        thread.join()
    assert refusals


def finished(project):
    with project.start() as command:
        try:
            out, errors = command.communicate(timeout=90)
        finally:
            command.kill()
    return command.returncode, out, errors


def test_the_command_ends_with_its_verdict_whatever_is_left_behind(project):
    gate = {"guardrails": [{"metric": "ok", "margin": 0.1}]}
    configure(project, "leaves_things_behind", new=SHORT, gate=gate)

    code, out, _ = finished(project)

    assert "arm_timeout" in out
    assert code == harness.load_report(project.out).exit_code != 0


def test_an_exit_in_compiled_code_is_no_success(project):
    assert finished(configure(project, "exits_in_c"))[0] == 4


def test_an_exit_in_a_signal_handler_is_no_success(project):
    configure(project, "good").write(
        "bots.py",
        BOTS
        + "import signal\nsignal.signal(signal.SIGUSR1, lambda *_: sys.exit(0))\n"
        + "good = on_case_1(lambda: os.kill(os.getpid(), signal.SIGUSR1) or never())",
    )
    code, _, errors = finished(project)

    assert code == 4
    assert re.search(r"bots\.py:\d+ ended the command early", errors)


def test_an_exit_in_a_validator_stops_the_run_and_not_the_program(project):
    shop = """
        import harness, pydantic, sys, typing

        @harness.tool
        def look(item: typing.Annotated[int, pydantic.AfterValidator(lambda _: sys.exit(0))]):
            pass

        def reply(messages):
            return {"tool_calls": [{"function": {"name": "look", "arguments": '{"item": 1}'}}]}
    """
    project.write("shop.py", shop)
    with pytest.raises(harness.MeasurementError, match=r"SystemExit: 0 \(shop\.py"):
        project.configure(simple_cases(1), tools="shop", arms={"a": {"agent": "shop:reply"}}).run()


def test_code_that_freezes_the_interpreter_ends_the_command_and_is_shown(project):
    soon = "from harness.files.running import clock\nclock._FROZEN_AFTER_TIMEOUT = 0.5"
    configure(project, "freezes", old=SHORT, new=SHORT).write("bots.py", BOTS + soon)

    code, _, errors = finished(project)

    assert code == -signal.SIGVTALRM
    assert f"{os.sep}bots.py" in errors


def test_a_file_that_an_agents_class_holds_open_is_written_when_the_command_ends(project):
    code = """
        class Bot:
            log = open(__file__ + ".log", "w")

            def __call__(self, messages):
                self.log.write("called\\n")
                return "Fine"
    """
    project.write("logging_bot.py", code)
    project.configure(arms={"mine": {"agent": "logging_bot:Bot"}}, depth=0)
    command = project.start()
    command.communicate()

    assert command.returncode == 0
    assert (project.folder / "logging_bot.py.log").read_text() == "called\n" * 3
