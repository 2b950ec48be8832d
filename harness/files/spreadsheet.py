"""Names in CSV that a spreadsheet must not run as a formula, or turn into a number or a date."""

import re

_AT_RISK = re.compile(r"'*(?:[=+\-@\t\r]|(?![1-9]\d{0,14}$)\.?\d[\d .,:/%eE+-]*$)")


def guarded(text: str) -> str:
    return f"'{text}" if _AT_RISK.match(text) else text


def unguarded(text: str) -> str:
    return text.removeprefix("'") if _AT_RISK.match(text) else text
