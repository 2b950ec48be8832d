"""Which inputs go through the model together, and which tokens they need not repeat."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from harness.scoring.engagement.tokens import Ids

_TOLERATED_WASTE = 0.1


@dataclass(slots=True)
class TokenRun:
    """A sequence of tokens, and the inputs that are prefixes of it."""

    ids: Ids
    members: list[int]
    shared: int = 0
    """How many tokens it has in common with the run before it."""


def token_runs(inputs: Mapping[int, Ids], causal: bool) -> list[TokenRun]:
    """Group inputs by prefix, in the order of the tree. An encoder can share only whole inputs."""
    runs: list[TokenRun] = []
    for index, ids in sorted(inputs.items(), key=lambda each: each[1].tobytes()):
        last = runs[-1].ids if runs else ids[:0]
        shared = _common_prefix(last, ids)
        if runs and shared == len(last) and (causal or shared == len(ids)):
            runs[-1].ids = ids
            runs[-1].members.append(index)
        else:
            runs.append(TokenRun(ids, [index], shared))
    return runs


def _common_prefix(a: Ids, b: Ids) -> int:
    length = min(len(a), len(b))
    different = np.flatnonzero(a[:length] != b[:length])
    return int(different[0]) if len(different) else length


def tree_batches(runs: Sequence[TokenRun], aim: int, most: int) -> Iterator[list[TokenRun]]:
    """End each batch at `aim` tokens if the next would repeat little of it, and else at `most`."""
    batch: list[TokenRun] = []
    size = 0
    for run in runs:
        grown = size + len(run.ids) - run.shared
        if batch and (grown > most or (grown > aim and run.shared <= size * _TOLERATED_WASTE)):
            yield batch
            batch = []
        size = grown if batch else len(run.ids)
        batch.append(run)
    if batch:
        yield batch


def padded_batches(runs: Sequence[TokenRun], aim: int) -> Iterator[list[TokenRun]]:
    ordered = sorted(runs, key=lambda run: -len(run.ids))
    for group in similar_sizes([(len(run.ids), 1) for run in ordered], aim):
        yield ordered[group]


def similar_sizes(shapes: Sequence[tuple[int, int]], most: int) -> list[slice]:
    """Slices of shapes, given longest first, that pad with little waste to `most` rows at most."""
    starts: list[int] = []
    count = length = width = used = 0
    for index, (rows, columns) in enumerate(shapes):
        count, width, used = count + 1, max(width, columns), used + rows * columns
        wasteful = count * length * width > used * (1 + _TOLERATED_WASTE)
        if not starts or count * length > most or wasteful:
            starts.append(index)
            count, length, width, used = 1, rows, columns, rows * columns
    return [slice(*ends) for ends in pairwise([*starts, len(shapes)])]


def padded(rows: Sequence[Ids], filler: int = 0) -> Ids:
    table = np.full((len(rows), max(map(len, rows))), filler, np.int64)
    for target, row in zip(table, rows, strict=True):
        target[: len(row)] = row
    return table


def to_device(table: Ids, device: torch.device) -> torch.Tensor:
    """Copy without waiting, so that the next batch is laid out while it works."""
    return torch.from_numpy(table).to(device, non_blocking=True)
