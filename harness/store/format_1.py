"""Upgrades the files of a run in format 1, which left out some things that are recorded now."""

from pathlib import Path
from typing import Any

from harness.store.pins import store_around


def upgrade_manifest(folder: Path, content: dict[str, Any]) -> dict[str, Any]:
    inputs = content.get("inputs", {})
    origin = {"id": inputs["origin"], **inputs["played"]} if "origin" in inputs else None
    was_a_sweep = (origin or content).get("kind") == "sweep"
    instrument = {
        name: part | {"files_unknown": True} if part and name in ("checks", "tools") else part
        for name, part in content["instrument"].items()
    }
    return content | {
        "instrument": instrument,
        "rescored_from": origin,
        "sample": inputs.get("sample"),
        "mixed_depths": was_a_sweep and _has_mixed_depths(folder, content["instrument"]["depth"]),
        "store": store_around(folder, Path(content.get("config", {}).get("store", "runs"))),
    }


def _has_mixed_depths(folder: Path, depth: int) -> bool:
    import polars as pl

    columns = ["end_turn", "end_reason"]
    try:
        sessions = pl.read_parquet(folder / "sessions.parquet", columns=columns, glob=False)
    except (OSError, pl.exceptions.PolarsError):
        return True  # verifying the run will name the damaged file
    return not sessions.filter(pl.col("end_turn") < depth, end_reason="max_turns").is_empty()


def upgrade_state(content: dict[str, Any]) -> dict[str, Any]:
    """Sort the flat keys of `unfinished.json` into the fields of `RunState`."""
    rescored = content.pop("setup", None)
    parts, metrics = content.pop("instrument", None), content.pop("metrics", [])
    inputs, arms = {}, {}
    looks: dict[str, dict[str, bool]] = {}
    for key, value in content.items():
        if key.startswith("arms."):
            arms[key.removeprefix("arms.")] = value
        elif key.startswith("look "):
            _, look, _, arm = key.split(" ", 3)
            looks.setdefault(look, {})[arm] = value
        elif key != "format_version":
            inputs[key] = value
    setup = None if parts is None else {"parts": parts, "metrics": metrics, "arms": arms}
    if rescored:
        setup = {"parts": rescored["parts"], "metrics": rescored["metrics"]}
    return {"inputs": inputs, "setup": setup, "looks": looks}
