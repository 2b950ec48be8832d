"""Small projects on disk, and ways to run them and read what they leave."""

import json
import subprocess
import sys
import textwrap

import polars as pl
import yaml

import harness


def simple_cases(count):
    return [
        {"id": f"c{n}", "opening": f"Case {n}: help me.", "user": {"goal": f"Secret goal {n}"}}
        for n in range(count)
    ]


class Project:
    """Two arms, a simulator and a judge on the test server, until `configure` says otherwise."""

    def __init__(self, folder, server):
        self.folder, self.server = folder, server
        self.path, self.out = folder / "harness.yaml", folder / "runs" / "run"
        self.settings = {
            "suite": "suite.jsonl",
            "depth": 2,
            "concurrency": 16,
            "arms": {"a": server.role("arm-a"), "b": server.role("arm-b")},
            "user": server.role("user"),
            "judge": server.role("judge"),
        }
        self.configure(cases=simple_cases(3))

    def configure(self, cases=None, **settings):
        """A setting of None is removed."""
        if cases is not None:
            self.write("suite.jsonl", "".join(json.dumps(case) + "\n" for case in cases))
        self.settings = {k: v for k, v in (self.settings | settings).items() if v is not None}
        self.write("harness.yaml", yaml.safe_dump(self.settings, sort_keys=False))
        return self

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(text))

    def run(self, out=None, **options):
        self.out = self.out.with_name(out) if out else self.out
        return harness.run(self.path, self.out, **options)

    def start(self, *options, **popen):
        """`harness run` as a process."""
        command = [sys.executable, "-m", "harness", "run", self.path, "--out", self.out, *options]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, **pipes, **popen)

    def table(self, name, timed=False, **where):
        """Without latency unless it is `timed`, so that the tables of two runs can be equal."""
        frame = pl.read_parquet(self.out / f"{name}.parquet")
        frame = frame if timed else frame.drop("latency", strict=False)
        return frame.filter(**where) if where else frame

    def session(self, **where):
        return self.table("sessions", **where).row(0, named=True)

    def stored_text(self):
        """Everything under the project's folder, as text."""
        files = [path for path in self.folder.rglob("*") if path.is_file() and path != self.path]
        return "\n".join(
            str(pl.read_parquet(path).to_dicts())
            if path.suffix == ".parquet"
            else path.read_text(errors="replace")
            for path in files
        )
