"""Checks the tools and arguments that rules name against those that the arms are known to have."""

import difflib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from harness.core.errors import InputError
from harness.core.rules import Rule
from harness.scoring.comparisons import as_moment, as_number, could_equal, equal

Schema = dict[str, Any]
KnownTools = Mapping[str, Schema]
"""By each tool's name, the JSON Schema of its arguments."""
HOW_TO_PROMISE = (
    "If agents run it by themselves, and you can promise that they show every such call, "
    "list it under `agent_tools` in the config."
)


def nearest(name: str, names: Iterable[str]) -> str | None:
    by_folded = {each.casefold(): each for each in names}
    close = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return by_folded[close[0]] if close else None


def refuse_unknown(owner: str, noun: str, given: Iterable[str], known: Collection[str]) -> None:
    """Raise an error that suggests a name, if any that a user typed is not known."""
    for name in given:
        if name not in known:
            close = nearest(name, known) or next(iter(known), "")
            raise InputError(f"{owner} has no {noun} {name!r}; it has, for example, {close!r}")


def problem_with(rule: Rule, tools: KnownTools) -> str | None:
    """Why no call to these tools can ever meet the rule, if that is so."""
    if rule.tool is None:
        return None
    if rule.tool not in tools:
        return f"no tool is called `{rule.tool}`{choices(rule.tool, tools)} {HOW_TO_PROMISE}"
    schema = tools[rule.tool]
    return _misfit(rule.arguments, schema, schema, rule.tool)


def declares(schema: Schema, path: Iterable[str]) -> bool:
    """Whether a tool's schema has an argument, or a field inside one."""
    places = [schema]
    for name in path:
        forms = (form for place in places for form in _forms(place, schema))
        places = [inner for form in forms for inner in _inside(form, name, schema)]
    return bool(places)


def with_defaults(value: Any, schema: Schema, root: Schema | None = None) -> Any:
    """Arguments with the schema's defaults for what they leave out, wherever their form is sure."""
    root = root or schema
    forms = [form for form in _forms(schema, root) if form.get("type") != "null"]
    if len(forms) != 1 or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [with_defaults(item, forms[0].get("items", {}), root) for item in value]
    fields = forms[0].get("properties") or {}
    given = {name: with_defaults(item, fields.get(name, {}), root) for name, item in value.items()}
    left_out = ((name, field) for name, field in fields.items() if name not in given)
    return given | {
        name: field["default"]
        for name, field in left_out
        if isinstance(field, dict) and "default" in field
    }


def _inside(form: Schema, name: str, root: Schema) -> Iterator[Schema]:
    if name in form.get("properties", ()):
        yield form["properties"][name]
    for item in _forms(form["items"], root) if isinstance(form.get("items"), dict) else ():
        if name in item.get("properties", ()):
            yield item["properties"][name]


def choices(name: str, names: Iterable[str]) -> str:
    if close := nearest(name, names):
        return f"; did you mean `{close}`?"
    return f"; there are: {', '.join(names)}." if names else "; there are none."


def _forms(schema: Schema | bool, root: Schema) -> Iterator[Schema]:
    """The alternatives that a schema allows, with references followed."""
    if not isinstance(schema, dict):
        yield {}
    elif reference := schema.get("$ref"):
        target: Any = root
        for step in reference.split("/")[1:]:
            target = target.get(step, {}) if isinstance(target, dict) else {}
        yield from _forms(target, root)
    elif "properties" not in schema and (forms := schema.get("anyOf") or schema.get("oneOf")):
        for each in forms:
            yield from _forms(each, root)
    else:
        yield schema


def _misfit(wanted: Any, schema: Schema, root: Schema, place: str) -> str | None:
    problems = [_misfit_with_form(wanted, form, root, place) for form in _forms(schema, root)]
    return problems[0] if all(problems) else None


def _misfit_with_form(wanted: Any, form: Schema, root: Schema, place: str) -> str | None:
    if allowed := [form["const"]] if "const" in form else form.get("enum"):
        if any(equal(each, wanted) for each in allowed):
            return None
        return f"{place} is never {wanted!r:.60}{choices(str(wanted), list(map(str, allowed)))}"
    if not _is_of_type(wanted, form):
        kind = form.get("format") or form["type"]
        return f"{place} is of the type {kind}, so it is never {wanted!r:.60}."
    inner: list[tuple[Any, Any, str]] = []
    if isinstance(wanted, list):
        inner = [(item, form.get("items"), f"an item of {place}") for item in wanted]
    elif isinstance(wanted, dict):
        listed, others = form.get("properties"), form.get("additionalProperties")
        for name, item in wanted.items():
            if listed is not None and name not in listed and not others:
                return f"{place} has no argument `{name}`{choices(name, listed)}"
            inner.append((item, (listed or {}).get(name, others), f"`{name}` of {place}"))
    described = (each for each in inner if isinstance(each[1], dict))
    return next(
        filter(None, (_misfit(item, schema, root, at) for item, schema, at in described)), None
    )


def _is_of_type(wanted: Any, form: Schema) -> bool:
    """Whether a value of the schema's type could be equal to this one."""
    if wanted is None and "default" in form and form["default"] is None:
        return True  # as in `code: str = None`
    match form.get("type"):
        case "null":
            return wanted is None
        case "boolean":
            return equal(True, wanted) or equal(False, wanted)
        case "number":
            return could_equal(0, wanted)
        case "integer":
            number = as_number(wanted)
            return could_equal(0, wanted) and (number is None or number == int(number))
        case "string" if form.get("format") in ("date", "date-time"):
            return as_moment(wanted) is not None
        case "string":
            return isinstance(wanted, str | int | float)
        case "array":
            return isinstance(wanted, list)
        case "object":
            return isinstance(wanted, dict)
    return True
