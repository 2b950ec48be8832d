import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness.files.config import load_config
from tests.serving.models import CONFIGS

NIGHTLY = Path(__file__).parents[2] / "scenarios/nightly"


def test_the_shipped_config_fills_eight_gpus_in_one_wave(node):
    config = load_config(NIGHTLY / "harness.yaml")
    [arm] = config.arms.values()
    for spec, gib in (arm, 52), (config.user, 49), (config.judge, 59):
        node.model(spec.model, gib, config=CONFIGS[spec.model])
    node.gpus(*[79] * 8)
    plan = node.plan({"user": config.user, "judge": config.judge}, node.classifier(), arm=arm)
    [wave] = plan.waves
    used = [gpu for s in plan.standing + wave.servers for r in s.replicas for gpu in r.gpus]
    assert sorted(used) == list("01234567")


@pytest.mark.parametrize(
    ("sent", "status", "requeued"),
    [(None, 1, False), (signal.SIGUSR1, 4, True), (signal.SIGTERM, 4, False)],
)
def test_the_slurm_script_requeues_only_at_the_time_limit(node, sent, status, requeued):
    work = "for _ in $(seq 200); do sleep 0.05; done" if sent else ""
    node.program("harness", f"trap 'sleep 0.1; exit 4' TERM; echo \"$@\"\n{work}\nexit 1")
    node.program("scontrol", 'echo "$@"')
    command = ["bash", NIGHTLY / "nightly.sbatch", "team/harness.yaml"]
    environment = os.environ | {"SLURM_JOB_ID": "7"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as job:
        assert job.stdout.readline() == "run team/harness.yaml --out team/runs/nightly-7\n"
        if sent:
            job.send_signal(sent)
        assert job.stdout.read() == "requeue 7\n" * requeued
    assert job.returncode == status


@pytest.mark.parametrize("venv", ["team/.venv", "elsewhere"])
def test_the_slurm_script_finds_its_programs_with_the_path_of_cron(tmp_path, venv):
    environment = {"PATH": "/usr/bin:/bin", "SLURM_JOB_ID": "7"}
    if venv == "elsewhere":
        environment["HARNESS_VENV"] = venv

    def submit():
        command = ["bash", NIGHTLY / "nightly.sbatch", "team/harness.yaml"]
        return subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True
        )

    missing = submit()
    assert (missing.returncode, "set HARNESS_VENV" in missing.stderr) == (2, True)

    programs = tmp_path / venv / "bin"
    programs.mkdir(parents=True)
    for name in "harness", "vllm":
        (programs / name).write_text("#!/bin/sh\ncommand -v vllm")
        (programs / name).chmod(0o755)
    assert submit().stdout == f"{programs / 'vllm'}\n"


def test_the_shipped_config_never_falls_back_to_the_embedded_engine():
    config = load_config(NIGHTLY / "harness.yaml")
    assert {spec.engine for spec in (config.user, config.judge, *config.arms.values())} == {"vllm"}
