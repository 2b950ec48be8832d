"""Finds patterns that Python compiles, and that cannot match what their author meant."""

import re

_ESCAPE_OR_CLASS = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]", re.DOTALL)
_MAY_BE_NO_TEXT = re.compile(r"\\[ABDWZbnrs]|\[\^|\n")
_DOLLAR_BEFORE_TEXT = re.compile(r"\$(?=(?:[ ~]+[?*+]?)?(?:\((?:\?:)?)*[\w{])")
_CARET_AFTER_TEXT = re.compile(r"(?<=\w)\^")
_BETWEEN_SLASHES = re.compile(r"/((?:\\.|[^/\\])+)/([gimsu]*)")
_DOUBLED = re.compile(r"(?<!\b[A-Z]:)\\\\[bdswBDSW.$?]")  # after `C:`, it is part of a path
_POSIX_CLASS = re.compile(r"\[:(?:alnum|alpha|digit|lower|punct|space|upper):\]")
_LOOKS_AROUND = re.compile(r"[$^]|\\[ABZ]|\(\?<?!")


def flaw_in_pattern(pattern: re.Pattern[str]) -> str | None:
    """What is wrong with the pattern, and the spelling that works."""
    text = pattern.pattern
    if "\b" in text:
        return "in double quotes, `\\b` is a backspace: write `\\\\b`, or use single quotes."
    if pattern.flags & re.VERBOSE:
        return None  # its comments may hold anything
    if pattern.search("") and not _LOOKS_AROUND.search(text):
        return f"`{text}` matches every reply, even an empty one: drop any spare `|`, `?` or `*`."
    return _other_syntax(text) or _misplaced_anchor(pattern)


def _other_syntax(text: str) -> str | None:
    if slashed := _BETWEEN_SLASHES.fullmatch(text):
        flags = "".join(flag for flag in "ims" if flag in slashed[2])
        meant = f"(?{flags}){slashed[1]}" if flags else slashed[1]
        return (
            f"`{text}` looks for its slashes too: write '{meant}', or '[/]{text[1:]}' to keep them."
        )
    if _DOUBLED.search(text) and "\\" not in text.replace("\\\\", ""):
        meant, kept = text.replace("\\\\", "\\"), text.replace("\\\\", "[\\\\]")
        return (
            f"`{text}` looks for a backslash in the reply: "
            f"write '{meant}' in single quotes, or '{kept}' if you mean that."
        )
    if posix := _POSIX_CLASS.search(text):
        return (
            f"patterns have no `{posix[0]}`: write `\\d`, `\\s`, `\\w` or a range such as `[a-z]`."
        )
    if re.fullmatch(r"\\<\w+\\>", text):
        return f"`\\<` and `\\>` are no word boundaries here: write '\\b{text[2:-2]}\\b'."
    if re.search(r"\w\n\Z", text):
        return (
            "the pattern ends with a line break, as a YAML block does: "
            "open the block with `|-` or `>-`, or write '\\n' if you mean one."
        )
    return None


def _misplaced_anchor(pattern: re.Pattern[str]) -> str | None:
    """Find a `$` that text must follow, or a `^` that text must come before."""
    text = pattern.pattern
    # In the outline, `x` is text and `~` may be white space. Under `(?m)`, that can follow a `$`.
    gap = "|" if pattern.flags & re.MULTILINE else "~"

    def stand_in(piece: re.Match[str]) -> str:
        return (gap if _MAY_BE_NO_TEXT.search(piece[0]) else "x") * len(piece[0])

    outline = _ESCAPE_OR_CLASS.sub(stand_in, text)
    for anchor, place in ((_DOLLAR_BEFORE_TEXT, "end"), (_CARET_AFTER_TEXT, "start")):
        if found := anchor.search(outline):
            meant = f"{text[: found.start()]}\\{text[found.start() :]}"
            return (
                f"in `{text}`, `{found[0]}` stands for the {place} of the text: "
                f"write '{meant}', in single quotes."
            )
    return None
