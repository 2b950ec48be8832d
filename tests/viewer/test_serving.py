import json
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

import harness
from harness.store.journal import Journal
from tests.support.viewer import Answer, get

STORED = Path(__file__).parents[1] / "stored"


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_nothing_is_served_without_the_key(viewer):
    origin = f"http://{urlsplit(viewer.url).netloc}"
    assert urlsplit(viewer.url).hostname == "127.0.0.1"
    for path in ("/", "/cases?run=wide", "/wrong/cases?run=wide", "/%C3%BC/label?run=wide"):
        for method in ("GET", "POST"):
            answer = Answer(origin + path, method)
            assert (answer.status, answer.html) == (
                403,
                "Open the address that `harness view` printed.",
            )
    headers = get(viewer).headers
    assert headers["Referrer-Policy"] == "no-referrer"
    assert "Set-Cookie" not in headers


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"run": "../runs/wide"}, "has no run '../runs/wide'"),
        ({"run": "wide", "case": "c99"}, "wide has no case 'c99'"),
        ({"run": "wide", "score_from": "high"}, "the address has 'high'"),
        ({"run": "wide", "repeat": 10**30}, "has no repeat"),
    ],
)
def test_a_wrong_address_names_the_cause(viewer, query, cause):
    answer = get(viewer, "cases", **query)
    assert answer.status == 400
    assert cause in answer.headline


def test_wrong_arguments_name_the_cause(viewer, store, tmp_path):
    for path, options, cause in [
        (tmp_path, {}, "holds no run"),
        (tmp_path / "nowhere", {}, "no such folder"),
        (store, {"case": "c1"}, "is a store"),
        (store / "night", {"case": "c99"}, "no case 'c99'"),
        (store, {"port": urlsplit(viewer.url).port}, "name another --port"),
    ]:
        with pytest.raises(harness.InputError, match=cause):
            harness.view(path, **options)


def test_the_command_serves_a_case_until_it_is_stopped(store):
    command = [sys.executable, "-m", "harness", "view", store / "night", "--case", "c3", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            answer = Answer(json.loads(process.stdout.readline())["url"])
            libraries = [each.path for each in psutil.Process(process.pid).memory_maps()]
        finally:
            process.send_signal(signal.SIGTERM)
    assert (answer.data["case"]["id"], answer.columns) == ("c3", ["release/bot", "bot"])
    assert process.returncode == 0
    assert not [path for path in libraries if "libtorch" in path]


@pytest.mark.parametrize("release", ["v1", "v1_store"])
def test_every_run_of_the_last_release_opens_and_stays_as_it_was(release, tmp_path):
    store = shutil.copytree(STORED / release / "runs", tmp_path / "runs")
    before = files_in(store)
    runs = {
        path.parent for name in ("manifest", "unfinished") for path in store.rglob(f"{name}.json")
    }
    with harness.view(store) as viewer:
        links = get(viewer).all(r'href="run\?run=([^"]*)"')
        assert {store / link.replace("%2F", "/") for link in links} == runs
        for run in runs - {store / "unfinished-rescore"}:
            name = run.relative_to(store).as_posix()
            assert get(viewer, "run", run=name).status == 200
            assert get(viewer, "cases", run=name).data["case"]["arms"][0]["turns"]
    assert files_in(store) == before


def test_an_import_without_scores_opens(tmp_path):
    chat = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Welcome!"}]
    (tmp_path / "log.jsonl").write_text(json.dumps({"id": "one", "messages": chat}))
    harness.import_logs(tmp_path / "log.jsonl", tmp_path / "runs" / "logs")
    assert "scored lowest" not in (tmp_path / "runs/logs/report.html").read_text()
    with harness.view(tmp_path / "runs") as viewer:
        assert "it has no scores" in get(viewer).html
        assert get(viewer, "cases", run="logs", q="welcome").listed == ["one"]


def test_a_run_under_way_shows_its_progress_and_finished_sessions(project, monkeypatch):
    """The run is held just before it notes its third finished session."""
    held, go_on, finish = threading.Event(), threading.Event(), Journal.finish

    def finish_slowly(journal, *arguments, **options):
        if journal.finished == 2:
            held.set()
            go_on.wait()
        finish(journal, *arguments, **options)

    monkeypatch.setattr(Journal, "finish", finish_slowly)
    with ThreadPoolExecutor() as thread:
        running = thread.submit(harness.run, project.path)
        running.add_done_callback(lambda _: held.set())
        try:
            held.wait()
            [folder] = (project.folder / "runs").glob("2*")
            viewer = harness.view(folder)
            answer = Answer(viewer.url)
        finally:
            go_on.set()
    with viewer:
        assert "2 of 6 sessions" in answer.html
        assert (len(answer.listed), answer.columns) == (1, ["a", "b"])
        assert Answer(viewer.url).headline == running.result().headline
        assert len(get(viewer, "cases", run=folder.name).listed) == 3
    assert running.result().runs[0].id == folder.name
