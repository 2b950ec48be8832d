"""Finds duplicates, near-duplicates and templates among conversations, in linear time."""

import hashlib
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from harness.core.messages import Message

HASHES = 64
_PER_BAND = 4
_SHINGLE = 8
_MAX_BYTES = 32_768
_STEM = 48
_DIGEST = 8
# Spaces, punctuation and emoji. `\W` would also take the vowel signs of Hindi, Tamil and Thai.
_NOT_WORDS = re.compile(r"[^\w\u0300-\u1fff]+")
_NUMBERS = re.compile(r"\d+")

# Fixed by a hash function, so that no release of NumPy changes which conversations are dropped.
_MULTIPLIERS = np.frombuffer(hashlib.shake_128().digest(4 * HASHES), "<u4")[:, None] | np.uint32(1)
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def normalised(text: str) -> str:
    """The text without the case, punctuation and spacing that tell two copies apart."""
    return _NOT_WORDS.sub(" ", unicodedata.normalize("NFKC", text).casefold()).strip() or text


def histories(messages: Sequence[Message], cutoffs: Sequence[int]) -> bytes:
    """For each cutoff, a hash of what was said up to it."""
    running, ends, digests = hashlib.blake2b(digest_size=_DIGEST), set(cutoffs), []
    for end, each in enumerate(messages, 1):
        if each["role"] != "system":
            running.update(each["content"].encode() + b"\0")
        if end in ends:
            digests.append(running.digest())
    return b"".join(digests)


def duplicates(all_histories: Sequence[bytes]) -> list[bool]:
    """Which have no history that an earlier one lacks.

    A gateway logs each request, and so every conversation once more for each of its turns.
    """
    wanted = {each[-_DIGEST:] for each in all_histories}
    seen: set[bytes] = set()
    found = []
    for each in all_histories:
        found.append(each[-_DIGEST:] in seen)
        seen |= wanted & {each[at : at + _DIGEST] for at in range(0, len(each), _DIGEST)}
    return found


def signature(text: str) -> bytes:
    """MinHash over runs of bytes, which suits languages without spaces as well."""
    data = text.encode().ljust(_SHINGLE)
    if len(data) > _MAX_BYTES:
        data = data[: _MAX_BYTES // 2] + data[-_MAX_BYTES // 2 :]
    shingles = np.ndarray(len(data) - _SHINGLE + 1, "<u8", data, strides=1) * _MIXER
    shingles ^= shingles >> np.uint64(29)
    hashed = ((shingles * _MIXER) >> np.uint64(32)).astype(np.uint32)
    lowest: NDArray[np.uint32] = (_MULTIPLIERS * hashed).min(axis=1)
    return lowest.tobytes()


def near_duplicates(signatures: Sequence[bytes], threshold: float) -> NDArray[np.bool_]:
    """Which are at least this similar to an earlier one.

    Each is compared only with the first of those that share a band of its signature, so a
    thousand copies cost a thousand comparisons and not a million.
    """
    table = np.frombuffer(b"".join(signatures), np.uint32).reshape(-1, HASHES)
    found = np.zeros(len(table), bool)
    for start in range(0, HASHES, _PER_BAND):
        band = np.zeros(len(table), np.uint64)
        for column in table.T[start : start + _PER_BAND]:
            band = (band + column) * _MIXER
        _, firsts, buckets = np.unique(band, return_index=True, return_inverse=True)
        first = firsts[buckets]
        later = np.flatnonzero((first != np.arange(len(table))) & ~found)
        found[later] = (table[later] == table[first[later]]).mean(axis=1) >= threshold
    return found


def stems(messages: Sequence[str]) -> bytes:
    """Hashes of how each long message starts and ends. A template's blanks spare one of them."""
    blanked = (_NUMBERS.sub("0", text) for text in messages if len(text) >= _STEM)
    ends = (end for text in blanked for end in (text[:_STEM], text[-_STEM:]))
    return np.array([zlib.crc32(end.encode()) for end in ends], np.uint32).tobytes()


def templated(all_stems: Sequence[bytes], turns: Sequence[int], uses: int) -> list[bool]:
    """Which conversations have over half of their user turns from a template."""
    listed = [memoryview(each).cast("I") for each in all_stems]
    counts = Counter(stem for each in listed for stem in set(each))
    common = {stem for stem, count in counts.items() if count >= uses}
    return [
        2 * sum(each[i] in common or each[i + 1] in common for i in range(0, len(each), 2)) > count
        for each, count in zip(listed, turns, strict=True)
    ]
