"""Where a text has e-mail addresses, phone and card numbers and API keys.

The patterns read the text as `plainly_spelt` gives it. Each starts only where a run of its
characters starts, which keeps the search linear. A group named `value` is a value that only the
words around it give away.
"""

import re
import unicodedata

_PLAIN = (
    {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # full-width ASCII
    | {code: ord("0") + int(chr(code)) for code in range(0x660, 0x1100) if chr(code).isdecimal()}
    | {code: ord(" ") for code in range(0xA0, 0x3001) if unicodedata.category(chr(code)) == "Zs"}
    | {code: ord("-") for code in (*range(0x2010, 0x2014), 0x2212)}
)
_ESCAPED_SPACE = re.compile(r"\\[nrt]")


def plainly_spelt(text: str) -> str:
    """The text with ASCII digits, spaces and dashes, and every character where it was."""
    return _ESCAPED_SPACE.sub("  ", text if text.isascii() else text.translate(_PLAIN))


_KEY = r"""(?ax)
    -----BEGIN[A-Z ]{0,30}PRIVATE\ KEY(?:\ BLOCK)?-----
    (?:[^-]|-(?!----))*+ (?:-----END[A-Z ]{0,50}-----)?
  | (?<![\w-])(?:
        (?:sk|pk|rk|xai|pplx|nvapi|glpat|xox[a-z]|xapp|pypi)[-_](?=[\w-]{0,80}[\dA-Z])[\w-]{16,}
      | (?:gh[pousr]|github_pat|hf|gsk|r8|npm|whsec|shpat|dop_v1)_(?=\w{0,80}[\dA-Z])\w{20,}
      | (?:AKIA|ASIA)[A-Z\d]{16} | AIza[\w-]{30,} | ya29\.[\w-]{20,} | SG\.[\w-]{16,}\.[\w-]{16,}
      | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*
    )"""
_QUOTING = r"""[\s\\"'`*]{0,24}"""
_NAMED_KEY = rf"""(?aix)
    (?: (?:(?:api|access|secret)[ _-]?key|secret|token|password|passwd)
        {_QUOTING} (?:[:=]|\bis\b:?) {_QUOTING}
      | bearer\ | authorization:\ basic\ )
    (?P<value>(?=[\w+/=.~-]{{0,80}}\d)[\w+/=.~-]{{11,}}[\w=])"""
_URL_PASSWORD = r"://[^\s/:@]{0,64}:(?P<value>[^\s/@\[]{1,256})@"

# Letters of alphabets only, since Chinese and Japanese put no space around an address.
_WORD = r"0-9A-Za-z_\u00c0-\u052f\u1e00-\u1eff"
_EMAIL = rf"""(?x)
    (?<![{_WORD}.%+-]) [{_WORD}.%+-]+ (?:(?:'|\\_)[{_WORD}.+-]+){{0,3}}
    (?:@|%40) (?:[{_WORD}-]+\.)+ [A-Za-z\u0400-\u052f]{{2,}}"""

_START = r"(?=[\d+(])(?<![\dA-Za-z])(?<!\d[.-])"
_END = r"(?![\dA-WYZa-wyz]|[xX](?!\d)|\.\d)"  # x12 is an extension
_GAP = r"[ .\u30fc-]"  # Japanese is often typed with its long-vowel mark for a dash
_WIDE_GAP = rf"(?:{_GAP}|\ [-/]?\ )"
_CARD = rf"""(?x){_START}(?=2[2-7]|[3-6])(?:
        \d{{4}} (?:{_WIDE_GAP}\d{{4}}){{3}}
      | \d{{4}} {_WIDE_GAP}\d{{6}} {_WIDE_GAP}\d{{4,5}}
      | \d{{13,19}}
    ){_END}"""
_PHONE = rf"""(?x){_START}(?:
        \+\d(?:{_GAP}?\(\d{{1,4}}\))?(?:{_GAP}?\d|{_GAP}?\(\d{{1,4}}\)){{6,14}}
      | 00[1-9](?:{_GAP}?\d){{8,13}}
      # North America and East Asia
      | (?:1{_GAP})?(?:\(\d{{3}}\){_GAP}?|\d{{3}}{_WIDE_GAP})\d{{3,4}}{_WIDE_GAP}\d{{4}}
      | [2-9]\d{{9}} | 1\d{{10}}
      # Russia, then India
      | (?:8{_GAP}?)?(?:\(\d{{3}}\){_GAP}?|\d{{3}}{_GAP})\d{{3}}{_GAP}\d\d{_GAP}\d\d | [78]9\d{{9}}
      | [6-9]\d{{4}}[ -]\d{{5}}
      # An area code in brackets, or a leading 0 that starts no date
      | \(\d{{2,5}}\){_GAP}?\d{{3,5}}{_GAP}?\d{{3,4}}
      | (?!\d\d[.-]\d\d[.-]\d{{4}})0[1-9](?:(?:{_GAP}|/(?=\d{{5}}))?\d){{8,10}}
      | 0[1-9]\d{{1,3}}\ [-/]\ \d(?:\ ?\d){{5,8}}
    ){_END}"""
PHONE_WORD = re.compile(
    r"phone|t[eé]l[eé]fo|mobil|m[oó]vil|cel+ular|whatsapp|wa\.me|(?:call|text|reach) me\b"
    r"|\b(?:t[eé]l|cell|fax|handy|тел)\b|телефон|电话|電話|手机|手機|携帯|전화|هاتف|جوال|फोन|मोबाइल",
    re.IGNORECASE,
)
_NAMED_PHONE = (
    rf"(?i)(?:{PHONE_WORD.pattern})[^\d\n\[]{{0,20}}"
    rf"(?!\d{{4}}-\d\d-\d\d)(?P<value>\d(?:{_GAP}?\d){{6,14}}){_END}"
)

DETECTORS = [
    (kind, re.compile(pattern))
    for kind, pattern in (
        ("API_KEY", _KEY),
        ("API_KEY", _NAMED_KEY),
        ("API_KEY", _URL_PASSWORD),
        ("EMAIL", _EMAIL),
        ("CARD", _CARD),
        ("PHONE", _PHONE),
        ("PHONE", _NAMED_PHONE),
    )
]


def identity(kind: str, value: str) -> str | None:
    """A key that two spellings of one value share, or None for digits that are no card."""
    digits = re.sub(r"\D", "", value)
    if kind == "CARD":
        return None if value == digits and not _passes_luhn(digits) else digits
    if kind == "PHONE":
        return digits[-9:]  # with or without a country code
    return value.lower().replace("%40", "@").replace("\\", "") if kind == "EMAIL" else value


def _passes_luhn(digits: str) -> bool:
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0
