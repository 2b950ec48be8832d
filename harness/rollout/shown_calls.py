"""Which of an agent's tool calls are seen. A rule on any other could pass for want of evidence."""

import inspect
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from harness.core.case import Case
from harness.core.objects import Live
from harness.core.rule_targets import Missed, RuleTargets, Target
from harness.files.codehash import modules_of
from harness.rollout.frameworks.recording import ToolPart, parts_of
from harness.rollout.tools import marked_among
from harness.scoring.target_search import with_roles


def marked_tools(reference: str, folder: Path) -> Iterator[ToolPart]:
    """The marked functions and methods in an agent's code, whose every call is recorded."""
    names = [module.name for module in modules_of(reference, folder)]
    if isinstance(reference, Live):
        names.append(getattr(reference.value, "__module__", ""))
    for name in names:
        members = list(getattr(sys.modules.get(name), "__dict__", {}).values())
        members += [each for kind in members if type(kind) is type for each in vars(kind).values()]
        for each in marked_among(members):
            yield from parts_of(each.name, inspect.signature(each.function).parameters)


@dataclass
class ShownCalls:
    """What one session of an agent has shown. It says nothing of an arm with other code."""

    arm: str = ""
    arm_hash: str = ""
    tools: set[ToolPart] = field(default_factory=set)
    """Those whose calls are seen: the marked, a framework's own, and any with a call on record."""
    own_calls: bool = False
    """Whether it has said that it ran no tool by itself, or is a framework's agent."""
    offered_calls: bool = False
    """Whether it has asked the harness to run a tool, or takes the harness's `tools`."""

    def targets(
        self, case: Case, offered: Collection[str], promised: Collection[str]
    ) -> RuleTargets:
        """What the arm must show in some session, and what it has shown in this one."""
        own, any_call = (Target(kind, "", self.arm_hash) for kind in ("own call", "any call"))
        found = [own, any_call] if self.tools or self.own_calls else [any_call] * self.offered_calls
        seen = {tool for tool, _ in self.tools}.union(offered if self.offered_calls else ())
        found += (Target("call", name, self.arm_hash) for name in sorted(seen))
        for tool, argument in sorted(self.tools):
            found.append(Target("argument", argument, tool) if argument else Target("tool", tool))
        missed = [Missed(any_call, "function", self.arm)]
        for rule, role in ((part, role) for each, role in with_roles(case) for part in each.parts):
            if rule.tool in promised or (rule.ask and promised):
                missed.append(Missed(own, role, self.arm))
            # To ask for none of the harness's tools is a plain way to miss a `called`.
            elif rule.tool and rule.called not in offered:
                missed.append(Missed(Target("call", rule.tool, self.arm_hash), role, self.arm))
        return RuleTargets(found, [each for each in missed if each.target not in found])
