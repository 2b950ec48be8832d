"""Finds the sessions whose text holds all the words of a search, straight from the tables."""

import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from harness.report.transcripts import scan_table
from harness.store.results import SESSION_KEY

_MOST_WORDS = 16
_FIELD = pl.element().struct.field
TAGS = pl.col("tags").list.eval(_FIELD("key") + "=" + _FIELD("value"))
_MESSAGES = pl.col("messages").list
_CALLS = _MESSAGES.eval(_FIELD("tool_calls").explode().struct.field("function")).list
_TEXTS = {
    "sessions": [
        _MESSAGES.eval(_FIELD("content")).list.join("\n"),
        _CALLS.eval(_FIELD("name") + "(" + _FIELD("arguments")).list.join("\n"),
        pl.col("error"),
        pl.col("end_reason"),
    ],
    "turns": [pl.col("reasoning")],
    "scores": [pl.col("reason")],
    "cases": [
        pl.col("case_id"),
        TAGS.list.join("\n"),
        pl.col("case").str.json_path_match("$.user.goal"),
    ],
}


def words_of(search: str) -> tuple[str, ...]:
    """A phrase in double quotes is one word."""
    found = re.findall(r'"([^"]+)"|(\S+)', search.lower())
    return tuple(phrase or word for phrase, word in found)[:_MOST_WORDS]


def sessions_with(folder: Path, sessions: pl.DataFrame, words: Sequence[str]) -> pl.DataFrame:
    """Those of the sessions that have each word, in any case, in themselves or in their case."""
    found = sessions.select(*SESSION_KEY, words=pl.lit(0, pl.Int64))
    for table in _TEXTS:
        key = ["case_id"] if table == "cases" else SESSION_KEY
        found = found.join(_words_in(folder, table, key, words), key, "left")
        found = found.select(*SESSION_KEY, pl.col("words") | pl.col("words_right").fill_null(0))
    return found.filter(words=2 ** len(words) - 1).drop("words")


def _words_in(folder: Path, table: str, key: list[str], words: Sequence[str]) -> pl.DataFrame:
    """For each key that has any of the words, a number with a bit set for each that it has."""
    text = pl.concat_str(_TEXTS[table], separator="\n", ignore_nulls=True)
    bits = [
        pl.col("text").str.contains(f"(?i){pl.escape_regex(word)}").cast(pl.Int64) * 2**place
        for place, word in enumerate(words)
    ]
    rows = (
        scan_table(folder, table)
        .select(*key, text=text)
        .select(*key, words=pl.sum_horizontal(bits))
    )
    found = rows.filter(pl.col("words") > 0).group_by(key).agg(pl.col("words").bitwise_or())
    return found.collect(engine="streaming")  # so that memory does not grow with the run
