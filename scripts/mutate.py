"""Mutation testing: which small changes to the source does no test notice?

    python -m scripts.mutate harness/analysis/gate.py --tests tests/analysis --log mutants.jsonl

Each file is compiled once, with every mutant behind a switch, and the tests run in this process. A
first pass notes which tests reach each switch. A mutant then meets only those, until one fails.
With `--log`, a later call tries only the mutants that are new or that survived. The quickest tests
for this are the files named `test_*_edges.py`.

Message text, patterns and whatever is evaluated on import are not mutated. A named number is
mutated where it is used.
"""

import argparse
import ast
import builtins
import copy
import json
import operator
import signal
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

import numpy as np
import pytest
from _pytest.runner import runtestprotocol

OPERATORS = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Div,
    ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mult,
    ast.Mod: ast.FloorDiv,
    ast.Pow: ast.Mult,
    ast.BitAnd: ast.BitOr,
    ast.BitOr: ast.BitAnd,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
    ast.Lt: ast.GtE,
    ast.GtE: ast.Lt,
    ast.Gt: ast.LtE,
    ast.LtE: ast.Gt,
}
BOUNDARIES = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}
OPPOSITES = {"min": "max", "any": "all", "minimum": "maximum"}
OPPOSITES |= {other: one for one, other in OPPOSITES.items()}
DROPPED_CALLS = {"abs", "holm", "widened", "widened_p", "with_allowance", "clip", "adjust", "sqrt"}
NOT_MUTATED = ast.JoinedStr, ast.Raise, ast.Assert, ast.arguments, ast.pattern


class Mutant(NamedTuple):
    file: str
    function: str
    line: int
    change: str


class Switches:
    """What the compiled files ask, at each mutant, whether to use it."""

    def __init__(self) -> None:
        self.mutants: list[Mutant] = []
        self.active: int | None = None
        self.reached: set[int] = set()

    def is_on(self, number: int) -> bool:
        self.reached.add(number)
        return number == self.active

    def compare(self, number: int, usual: str, mutated: str, left: Any, right: Any) -> Any:
        """A moved boundary counts as reached only where it changes the answer."""
        if number == self.active:
            return getattr(operator, mutated)(left, right)
        answer = getattr(operator, usual)(left, right)
        if self.active is None:
            other = getattr(operator, mutated)(left, right)
            if not isinstance(answer, bool | np.generic | np.ndarray) or np.any(answer != other):
                self.reached.add(number)
        return answer

    def scale(self, number: int, value: Any) -> Any:
        return changed(value) if self.is_on(number) else value


def changed(value: Any) -> Any:
    if isinstance(value, bool):
        return not value
    return value + 1 if isinstance(value, int) else value * 2 or 1.0


def edited(node: Any, **fields: Any) -> Any:
    twin = copy.copy(node)
    vars(twin).update(fields)
    return twin


def variants(node: ast.AST) -> Iterator[Any]:
    """The nodes that may stand in for this one."""
    match node:
        case ast.Constant(value=int() | float() as value):
            yield ast.Constant(changed(value))
        case ast.BoolOp(values=values):
            for dropped in values:
                kept = [each for each in values if each is not dropped]
                yield edited(node, values=kept) if len(kept) > 1 else kept[0]
        case ast.UnaryOp(operand=operand):
            yield operand
        case ast.BinOp(op=op) | ast.AugAssign(op=op) if type(op) in OPERATORS:
            yield edited(node, op=OPERATORS[type(op)]())
        case ast.Compare(ops=[op]):
            yield edited(node, ops=[OPERATORS[type(op)]()])
        case ast.Compare(ops=[first, second]):
            other_operator = OPERATORS | BOUNDARIES
            yield edited(node, ops=[other_operator[type(first)](), second])
            yield edited(node, ops=[first, other_operator[type(second)]()])
        case ast.Call(func=ast.Name("exceeds" | "is_significant")):  # each stands for a comparison
            yield ast.UnaryOp(ast.Not(), node)
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name) as function):
            if other := OPPOSITES.get(name):
                yield edited(node, func=edited(function, id=other, attr=other))
            elif name in DROPPED_CALLS and node.args:
                yield node.args[0]


class Rewriter(ast.NodeTransformer):
    """Puts the mutants of a file's functions behind switches."""

    def __init__(self, switches: Switches, file: str, skipped: list[str]) -> None:
        self.switches, self.file, self.skipped = switches, file, skipped
        self.function = ""
        self.conditions: set[ast.AST] = set()
        self.numbers = {"ALPHA", "FEWEST_UNITS"}  # the named numbers that other files import

    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            outer, self.function = self.function, node.name
            if node.name not in self.skipped:
                node.body = [self.visit(each) for each in node.body]
                # A cache that outlives a test would answer in the mutant's place.
                node.decorator_list = [
                    each for each in node.decorator_list if "lru_cache" not in ast.unparse(each)
                ]
            self.function = outer
            return node
        if not self.function:
            match node:
                case ast.Assign([ast.Name(name)], ast.Constant(int() | float())):
                    self.numbers.add(name)
            return self.generic_visit(node)
        match node:
            case ast.Call(func=ast.Name("isinstance")):
                return self._with_switches(node, copy.deepcopy(node))
            case ast.AnnAssign(value=value):
                return edited(node, value=value and self.visit(value))
            case ast.If(test=test) | ast.IfExp(test=test) | ast.comprehension(ifs=[test]):
                self.conditions.add(test)
        if isinstance(node, NOT_MUTATED):
            return node
        if not isinstance(node, ast.expr | ast.AugAssign):
            return self.generic_visit(node)
        original = copy.deepcopy(node)
        return self._with_switches(self.generic_visit(node), original)

    def _with_switches(self, node: Any, original: Any) -> Any:
        others = list(variants(original))
        if node in self.conditions:  # it is still evaluated, since it may bind a name
            others += [ast.BoolOp(ast.Or(), [original, ast.Constant(True)])]
            others += [ast.BoolOp(ast.And(), [original, ast.Constant(False)])]
        match node:
            case ast.Name(name) if name in self.numbers:
                node = self._call("scale", original, ast.Name(f"changed({name})"), node)
            case ast.Compare(left, [op], [right]) if type(op) in BOUNDARIES:
                moved = BOUNDARIES[type(op)]()
                names = (type(each).__name__.lower().replace("te", "e") for each in (op, moved))
                arguments = *map(ast.Constant, names), left, right
                node = self._call("compare", original, edited(original, ops=[moved]), *arguments)
        for other in others:
            is_on = self._call("is_on", original, other)
            is_statement = isinstance(original, ast.stmt)
            node = ast.If(is_on, [other], [node]) if is_statement else ast.IfExp(is_on, other, node)
        return node

    def _call(self, method: str, original: Any, other: Any, *arguments: ast.expr) -> ast.Call:
        """Record a mutant, and give the call that asks for it."""
        number = ast.Constant(len(self.switches.mutants))
        change = f"{ast.unparse(original)}  ->  {ast.unparse(other)}"
        self.switches.mutants.append(Mutant(self.file, self.function, original.lineno, change))
        function = ast.Attribute(ast.Name("SWITCHES", ast.Load()), method, ast.Load())
        return ast.Call(function, [number, *arguments], [])


class Importer(NamedTuple):
    """Gives Python the rewritten code of the files."""

    code: dict[Path, CodeType]

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith("harness.") else None
        if not (spec and spec.origin and (code := self.code.get(Path(spec.origin).resolve()))):
            return None
        spec.loader = SourceFileLoader(name, spec.origin)
        vars(spec.loader)["get_code"] = lambda _: code
        return spec


class Trial:
    """A pytest plugin that runs the collected tests against each mutant."""

    def __init__(self, switches: Switches, log: Path | None, slowest: float, budget: float) -> None:
        self.switches, self.log, self.slowest, self.budget = switches, log, slowest, budget
        self.seconds: dict[pytest.Item, float] = {}
        self.reaching: defaultdict[int, list[pytest.Item]] = defaultdict(list)
        self.kills: Counter[tuple[str, pytest.Item]] = Counter()

    def pytest_runtest_makereport(self, item: pytest.Item, call: Any) -> pytest.TestReport:
        """A report without a traceback, which would take longer than most tests."""
        if call.excinfo and self.switches.active is None:
            print(f"Left out: {item.nodeid}: {call.excinfo.value!r:.200}", flush=True)
        outcome: Any = "failed" if call.excinfo else "passed"
        return pytest.TestReport(item.nodeid, item.location, {}, outcome, None, call.when)

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        for item in session.items:
            self._trace(item)
        logged = self.log.read_text().splitlines() if self.log and self.log.exists() else []
        killed = {row["key"] for row in map(json.loads, logged) if row["killer"]}
        seen, totals, survivors = Counter[str](), Counter[str](), Counter[str]()
        for number, mutant in enumerate(self.switches.mutants):
            name = f"{mutant.file}: {mutant.function}: {mutant.change}"
            seen[name] += 1
            totals[mutant.file] += 1
            if (key := f"{name} #{seen[name]}") in killed:
                continue
            killer = self._killer_of(number, mutant)
            if self.log:
                with self.log.open("a") as log:
                    print(json.dumps({"key": key, "line": mutant.line, "killer": killer}), file=log)
            if not killer:
                survivors[mutant.file] += 1
                print(f"{mutant.file}:{mutant.line}: {mutant.change}", flush=True)
        for file, total in totals.items():
            print(f"{file}: {survivors[file]} of {total} mutants survive")
        return True

    def _trace(self, item: pytest.Item) -> None:
        self.switches.reached.clear()
        start = time.process_time()
        if not passes(item, self.slowest):
            return
        self.seconds[item] = time.process_time() - start
        for number in self.switches.reached:
            self.reaching[number].append(item)

    def _killer_of(self, number: int, mutant: Mutant) -> str | None:
        """Quick tests go first, and those that killed other mutants of the same function."""

        def cost(item: pytest.Item) -> float:
            return self.seconds[item] / (1 + 10 * self.kills[mutant.function, item])

        self.switches.active = number
        deadline = time.process_time() + self.budget
        for item in sorted(self.reaching[number], key=cost):
            if time.process_time() > deadline:
                break
            if not passes(item, 1 + 5 * self.seconds[item]):
                self.kills[mutant.function, item] += 1
                return item.nodeid
        return None


def passes(item: pytest.Item, cpu_seconds: float) -> bool:
    signal.signal(signal.SIGPROF, lambda *_: pytest.fail("out of time"))
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    try:
        return all(report.passed for report in runtestprotocol(item, log=False))
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--tests", nargs="+", required=True)
    parser.add_argument("--skip", nargs="+", default=[], help="functions to leave as they are")
    parser.add_argument("--slowest", type=float, default=1, help="leave out slower tests (CPU s)")
    parser.add_argument("--budget", type=float, default=60, help="a mutant survives after (CPU s)")
    parser.add_argument("--log", type=Path)
    options = parser.parse_args()

    switches = vars(builtins)["SWITCHES"] = Switches()
    code = {}
    for file in options.files:
        tree = Rewriter(switches, str(file), options.skip).visit(ast.parse(file.read_text()))
        code[file.resolve()] = compile(ast.unparse(ast.fix_missing_locations(tree)), file, "exec")
    sys.meta_path.insert(0, Importer(code))
    quiet = ["-qs", "--assert=plain", "-p", "no:logging", "-p", "no:cacheprovider", "-W", "ignore"]
    trial = Trial(switches, options.log, options.slowest, options.budget)
    pytest.main([*quiet, *options.tests], [trial])


if __name__ == "__main__":
    main()
