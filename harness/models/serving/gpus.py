"""The NVIDIA GPUs that this process may use, as `nvidia-smi` gives them, without starting CUDA."""

import os
import shutil
import subprocess
from dataclasses import dataclass, field

_QUERY = ["--query-gpu=index,uuid,memory.total,memory.free", "--format=csv,noheader,nounits"]
_TIMEOUT = 60
_NO_DEVICES = 6
"""The exit code of nvidia-smi where the driver works and finds no GPU."""
_DRIVER_SHARE = 0.02
"""What the driver may take of an idle GPU."""


@dataclass(frozen=True)
class Gpu:
    index: str
    """As nvidia-smi counts."""
    total_gib: float
    free_gib: float

    @property
    def is_idle(self) -> bool:
        return self.free_gib >= (1 - _DRIVER_SHARE) * self.total_gib


@dataclass(frozen=True)
class GpuSurvey:
    gpus: list[Gpu] = field(default_factory=list)
    """Those whose memory is known."""
    has_gpu: bool = False
    """True also if its memory is not known: a MIG slice, or a GPU that shares the CPU's."""
    failure: str | None = None
    """Why nothing is known, if nvidia-smi is there and fails."""


def survey_gpus() -> GpuSurvey:
    """Look at the GPUs in CUDA_VISIBLE_DEVICES, up to an entry that names none."""
    program, allowed = shutil.which("nvidia-smi"), os.environ.get("CUDA_VISIBLE_DEVICES")
    if program is None or allowed in ("", "-1"):
        return GpuSurvey()
    command = [program, *_QUERY]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT)
    except (subprocess.TimeoutExpired, OSError) as error:
        return GpuSurvey(failure=str(error))
    lines = ([cell.strip() for cell in line.split(",")] for line in answer.stdout.splitlines())
    rows = [row for row in lines if len(row) == 4 and row[0].isdigit()]
    if not rows and answer.returncode not in (0, _NO_DEVICES):
        said = (answer.stdout + answer.stderr).strip().partition("\n")[0]
        return GpuSurvey(failure=said or f"exit code {answer.returncode}")
    if allowed is not None:
        if rows and allowed.startswith("MIG-"):
            return GpuSurvey(has_gpu=True)
        rows = _named(rows, allowed)
    gpus = [
        Gpu(index, int(total) / 1024, int(free) / 1024)
        for index, _, total, free in rows
        if total.isdigit() and free.isdigit()
    ]
    return GpuSurvey(gpus, has_gpu=bool(rows))


def _named(rows: list[list[str]], allowed: str) -> list[list[str]]:
    visible = []
    for name in map(str.strip, allowed.split(",")):
        named = [row for row in rows if name == row[0] or row[1].startswith(name)]
        if not name or len(named) != 1:
            break
        visible += named
    return visible
