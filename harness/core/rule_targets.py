"""What a session says of the names in its case's rules: tools, their arguments and state paths.

A rule with a mistyped name never fires, and looks like one that every arm obeys. So each session
records the names that it had and those that its rules looked for in vain, and a run is valid only
if each name that was looked for was found somewhere.
"""

from typing import Literal, NamedTuple, Self

from harness.core import jsonio

Role = Literal["goal", "constraint", "condition", "function"]
"""Where a rule stands in its case. A check or a `python` rule is a `function`."""


class Target(NamedTuple):
    kind: Literal["tool", "argument", "path", "call", "own call", "any call", "tool_uses"]
    name: str = ""
    detail: str = ""
    """An argument's tool, the kind of value that a rule needs at a path, or an arm's hash."""


class Missed(NamedTuple):
    target: Target
    role: Role
    instead: str = ""
    """What the session had that comes nearest, in words. For a call, the arm that showed none."""


TOOL_USES_READ = Target("tool_uses")
"""Found where a function has read the calls. Until then, a `function` has missed nothing."""


class RuleTargets(NamedTuple):
    found: list[Target]
    missed: list[Missed]

    def to_json(self) -> str:
        missed = [(tuple(target), role, instead) for target, role, instead in self.missed]
        return jsonio.dumps({"found": list(map(tuple, self.found)), "missed": missed}).decode()

    @classmethod
    def from_json(cls, text: str) -> Self:
        stored = jsonio.loads(text)
        missed = [Missed(Target(*target), *rest) for target, *rest in stored["missed"]]
        return cls([Target(*target) for target in stored["found"]], missed)
