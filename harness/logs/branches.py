"""One path through a conversation in which a message was edited or a reply made again."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

OTHER_BRANCHES = "messages on other branches of a conversation were ignored"


class Node(NamedTuple):
    id: str | None
    parent: str | None
    speaker: str


def main_path(nodes: Sequence[Node]) -> list[int]:
    """The indexes of the messages that stay: at each fork the longest branch, or else the last.

    Answers to one message are alternatives only if one speaker gave them all. Where a whole thread
    points to its first message, or tools answer in parallel, all stay, in the order given.
    """
    index_of = {node.id: index for index, node in enumerate(nodes) if node.id is not None}
    if len(index_of) < len(nodes) or not any(node.parent in index_of for node in nodes):
        return list(range(len(nodes)))  # these are the parents of something else
    children: dict[str | None, list[int]] = defaultdict(list)
    for index, node in enumerate(nodes):
        children[node.parent].append(index)

    def below(index: int) -> list[int]:
        return children.get(nodes[index].id, [])

    order = [index for index, node in enumerate(nodes) if node.parent not in index_of]
    for index in order:  # which grows, so that parents come before their children
        order += below(index)
    if len(order) < len(nodes):
        raise ValueError("its messages' parents form a loop")
    length = dict.fromkeys(order, 1)
    for index in reversed(order):
        length[index] += max((length[child] for child in below(index)), default=0)

    dropped: set[int] = set()
    for parent, siblings in children.items():
        speakers = {nodes[index].speaker for index in siblings}
        if parent is not None and len(speakers) == 1 and speakers != {"tool"}:
            dropped |= set(siblings) - {max(siblings, key=lambda index: (length[index], index))}
    for index in order:
        if index in dropped:
            dropped.update(below(index))
    kept = [index for index in order if index not in dropped]
    return kept if len(kept) == length[kept[0]] else sorted(kept)
