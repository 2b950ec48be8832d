"""JSON in and out, with one rule for text that files cannot hold.

Servers and logs do contain lone surrogates and NUL. orjson and Parquet refuse the first and many
tools stop at the second, so each becomes U+FFFD where it enters.
"""

import json
import re
from typing import Any

import orjson

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def scrub(value: Any) -> Any:
    """A copy of a JSON value in which every lone surrogate and NUL is U+FFFD."""
    if isinstance(value, str):
        is_plain = value.isascii() and "\0" not in value  # far quicker to see than to search
        return value if is_plain else _UNSTORABLE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {scrub(key): scrub(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [scrub(item) for item in value]
    return value


def loads(data: bytes | str) -> Any:
    """Parse JSON, or raise a `ValueError`."""
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError:
        try:
            return scrub(json.loads(data))
        except RecursionError:
            raise ValueError("nested too deeply") from None
    nul = data.find(b"\\u0000") if isinstance(data, bytes) else data.find("\\u0000")
    return value if nul < 0 else scrub(value)


def dumps(value: Any, *, sort_keys: bool = False, indent: bool = False) -> bytes:
    """Serialise a JSON value or a dataclass, or raise a `TypeError`."""
    option = orjson.OPT_SORT_KEYS * sort_keys | orjson.OPT_INDENT_2 * indent
    try:
        return orjson.dumps(value, option=option)
    except orjson.JSONEncodeError:  # the rare cases, which are slower to allow for
        option |= orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY
        return orjson.dumps(scrub(value), option=option)
