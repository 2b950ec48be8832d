"""The kinds of personal data that curation masks, each with how it is found.

A pattern proposes a place, and a check accepts it or turns it down, as for a wrong check digit or
for code. The patterns read text with ASCII digits, spaces and dashes. Each starts only where a run
of its characters starts, which keeps the search linear. A group named `value` is a value that only
the words around it give away.
"""

import ipaddress
import re
from collections.abc import Callable
from typing import NamedTuple

import phonenumbers
from stdnum import iban, luhn
from stdnum.us import ssn

_KEY = r"""(?ax)
    -----BEGIN[A-Z ]{0,30}PRIVATE\ KEY(?:\ BLOCK)?-----
    (?:[^-]|-(?!----))*+ (?:-----END[A-Z ]{0,50}-----)?
  | (?<![\w-])(?:
        (?:sk|pk|rk|xai|pplx|nvapi|glpat|xox[a-z]|xapp|pypi)[-_](?=[\w-]{0,80}[\dA-Z])[\w-]{16,}
      | (?:gh[pousr]|github__?pat|hf|gsk|r8|npm|whsec|shpat|dop__?v1)_(?=\w{0,80}[\dA-Z])\w{20,}
      | (?:AKIA|ASIA)[A-Z\d]{16} | AIza[\w-]{30,} | ya29\.[\w-]{20,} | SG\.[\w-]{16,}\.[\w-]{16,}
      | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*
    )"""
_QUOTING = r"""[\s\\"'`*]{0,24}"""
_NAMED_KEY = rf"""(?aix)
    (?: (?:(?:api|access|secret)[ _-]{{0,2}}key|secret|token)
        {_QUOTING} (?:[:=]|\bis\b:?) {_QUOTING}
      | bearer\ | authorization:\ basic\ )
    (?P<value>(?=[\w+/=.~-]{{0,80}}\d)[\w+/=.~-]{{11,}}[\w=])"""
_URL_PASSWORD = r"://[^\s/:@]{0,64}:(?P<value>[^\s/@\[]{1,256})@"

# Letters of alphabets only, since Chinese and Japanese put no space around an address.
_WORD = r"0-9A-Za-z_\u00c0-\u052f\u1e00-\u1eff"
_EMAIL = rf"""(?x)
    (?<![{_WORD}.%+-]) [{_WORD}.%+-]+ (?:'[{_WORD}.+-]+){{0,3}}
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

PASSWORD_WORD = re.compile(
    r"pass(?:word|wd|wort|phrase|code)"
    r"|(?<![a-z])(?:pwd|pw|pin(?:\ code|\ number)?|(?<=\w_)pass)(?![a-z])"
    r"|contraseña|mot\ de\ passe|senha|пароль|密码|パスワード",
    re.IGNORECASE,
)
_PASSWORD = rf"""(?ix)
    (?P<owner>\b(?:my|our)\ (?:\w{{1,20}}\ ){{0,2}})? (?:{PASSWORD_WORD.pattern}) (?:['\u2019]s)?
    (?:\ (?:for|on|to)(?:\ [^\s:]{{1,40}}){{1,3}}?(?=:|\ is\ |\ was\ ))? [\\"'`*]{{0,4}}
    (?P<link>\ {{0,24}}(?::=?|=>?|是)|\ (?:is|was|ist|est?|to)(?:\ now|\ still)?:?\ |\ )
    [ *]{{0,24}} (?P<quote>\\?["'`\u201c\u2018])?
    (?P<value>(?(quote)[^\s"'`\\\u201d\u2019][^\n"'`\\\u201d\u2019]{{2,99}}(?=[\\"'`\u201d\u2019])
                     |[^\s"'`=][^\s"`\u3002]{{2,98}}[^\s"'`.,;:?*)\u3002]))"""
_PASSWORD_OF_WORDS = (  # as in "my password is Green Otter 41!"
    rf"(?i:\b(?:my|our) (?:\w{{1,20}} )?(?:{PASSWORD_WORD.pattern})(?: is:?|:) )"
    r"(?P<value>(?:[A-Z][a-z]{1,20} ){1,4}\d{1,8}[!@#$%&*]*)(?!\w)"
)
_PASSWORD_IN_XML = rf"(?i)(?:{PASSWORD_WORD.pattern})>(?P<value>[^<>\n]{{3,100}})</"
_PASSWORD_IN_A_TABLE = (
    rf"(?i)(?:{PASSWORD_WORD.pattern})\** {{0,24}}\| {{0,24}}`?"
    r"(?P<value>(?=[^\s|]{0,100}\d)[^\s|`]{4,100})"
)
_PASSWORD_OF_A_LOGIN = r"""\s(?:-u|--user)[ =]["']?[^\s:]{1,64}:(?P<value>[^\s"']{4,100})"""
_STAND_IN = re.compile(
    r"(?i)[<{\[%$].*[>}\])%s]|\$[A-Z_]+|[*x.•]+|~?/.*/.*"
    r"|(?:your|my|the|new)?[ _-]*pass(?:word)?(?:[ _-]+here)?"
)
_CODE_EXPRESSION = re.compile(r"(?a)\(*[\w.$>:-]+[(\[].*|[A-Za-z_]\w*(?:(?:\.|->)[A-Za-z_]\w+)+")
_DESCRIBES_A_PASSWORD = re.compile(
    r"(?i)\w+(?:ed|ing|ble|ly)|(?:in)?(?:correct|valid|secure)|(?:un)?(?:safe|known)|wrong|right"
    r"|weak|strong|long|short|good|fine|okay|blank|empty|lost|gone|stolen|forgotten|broken|reset"
    r"|simple|complex|different|private|hidden|string|text|none|null|true|false|undefined|optional"
)

SSN_WORD = re.compile(
    r"(?<![a-z])(?:ssn|itin)(?![a-z])|social[ _]*(?:security|insurance)|national[ _]insurance"
    r"|sécurité sociale|seguridad social|sozialversicherung",
    re.IGNORECASE,
)
_SSN = rf"{_START}\d{{3}}([ -])\d\d\1\d{{4}}{_END}(?![ -]\d)"
_NAMED_SSN = (
    rf"(?i)(?:{SSN_WORD.pattern})[^\d\n\[$]{{0,24}}?(?!\d{{4}}-\d\d-\d\d|\d{{4}}-\d{{4}}\b)"
    r"(?P<value>(?-i:[A-Z]{2} ?)?\d(?:[ .-]?\d){5,14}(?-i: ?[A-D]\b)?)(?![\d,]\d)"
)

CARD_CODE_WORD = re.compile(
    r"(?<![a-z])(?:cvv2?|cvc2?|cvn|csc(?=:))(?![a-z])|(?:security|card)[ _]*code"
    r"|card[ _]verification|on\ the\ back|prüfnummer|código\ de\ seguridad|cryptogramme",
    re.IGNORECASE,
)
_CARD_CODE = rf"""(?ix)
    (?: (?:{CARD_CODE_WORD.pattern})
        (?:\ (?:code|number|value|of\ (?:the|my)\ card))? \)?
        {_QUOTING} (?:[:=\#-]|is:?)? {_QUOTING}
      | \[CARD_\d+\] [^\d\n\[]{{1,20}} \d\d?/\d\d(?:\d\d)? [ ,|/]{{1,3}} )
    (?P<value>\d{{3,4}}) (?!\w|[.,/-]\d)"""

_IBAN = r"(?<![\dA-Za-z])[A-Za-z]{2}\d\d(?:[ -]?[\dA-Za-z]{4}){2,7}(?:[ -]?[\dA-Za-z]{1,4})?(?!\w)"
_NAMED_IBAN = (  # which may be mistyped
    r"(?i:iban)[^\d\n\[]{1,20}?(?P<value>[A-Z]{2}\d\d(?: ?[\dA-Z]{4}){2,7}(?: ?\d{1,3})?)"
)

_IP = r"""(?x)(?=\d)(?<![\w.])(?:
        \d{1,3}(?:\.\d{1,3}){3} (?!\w|\.\d)
      | (?<!:)[23][\dA-Fa-f]{3}(?::[\dA-Fa-f]{0,4}){2,6}:[\dA-Fa-f]{1,4} (?![\w:])
      | (?<!:)[23][\dA-Fa-f]{3}:[\dA-Fa-f]{1,4}:: (?![\w:])
    )"""
_BEFORE_A_VERSION = re.compile(
    r"(?i)(?:version|\bver|\bv|build|release|firmware|section|clause|§)\W{0,4}$|[=<>~]=$|[a-z][/-]$"
)
_NETWORK_SIZE = re.compile(r"/(?!32|128)\d{1,3}(?![\w/])")
_NOBODYS_NETWORKS = [
    ipaddress.ip_network(each)
    for each in (
        "0.0.0.0/8",
        "10.0.0.0/8",
        "127.0.0.0/8",
        "169.254.0.0/16",
        "172.16.0.0/12",
        "192.168.0.0/16",
        "224.0.0.0/3",
    )
]

_NAME = r"[A-ZÀ-Þ][^\W\d_]{1,24}(?:['-][^\W\d_]{1,24})?"
_NUMBER = r"\d{1,5}[A-Za-z]?(?!\w)"
_NOT_A_NAME = (
    r"(?!(?i:the|a|an|of|on|in|at|to|by|and|or|for|from|down|up|per|is|are|way|lane|(?:mile|minute|min"
    r"|hour|day|year|block|meter|metre|km|car|lane)s?|foot|feet|hard|flash|disk|[gt]b|wheel)\b)"
)
_HOUSE_FIRST = rf"""(?x)(?=\d)(?<![\w.,:$/-]) {_NUMBER} ,?\ (?:
        (?:[NSEW]{{1,2}}\.?\ )? (?:
            (?:{_NOT_A_NAME}(?:{_NAME}|St\.|\d{{1,3}}(?:st|nd|rd|th))\ ){{1,3}}
            (?:Drive|Dr|Court|Ct|Place|Pl|Way|Terrace|Close|Crescent|Circle|Square|Parkway|Pkwy
              |Highway|Hwy|Ln|St|ST|DRIVE|DR)
          | (?:{_NOT_A_NAME}(?:{_NAME}|[a-z]{{3,24}}|\d{{1,3}}(?:st|nd|rd|th))\ ){{1,3}}
            (?i:street|st|avenue|ave|road|rd|boulevard|blvd|lane|terrace|crescent|parkway)
        ) (?![\w-]) (?:\ [NS][EW]\b)?
        (?:\.?,?\ (?:(?i:apt|apartment|suite|unit|flat)\.?\ \#?|\#)\d{{0,5}}[A-Z]?\b(?<!\ ))?
        (?:\.?,?\ (?:{_NAME},?\ ){{1,3}}
            (?:[A-Z]{{2}},?\ \d{{5}}(?:-\d{{4}})?|[A-Z]{{1,2}}\d[A-Z\d]?\ \d[A-Z]{{2}})\b)?
      | (?:bis\ )? (?i:rue|avenue|boulevard|impasse|allée|chemin|quai)
        \ (?:de\ la\ |de\ l'|d[eu]\ |des\ |d')? {_NAME} (?:\ {_NAME}){{0,2}}
    )"""
_HOUSE_LAST = rf"""(?x)(?=[A-ZÄÖÜ\u0443])(?<![\w-]) (?:
        {_NAME} (?:straße|strasse|str\.|weg|gasse|allee|platz|straat|laan|gracht|gatan|vägen|vej)
      | {_NAME} [ -] (?:Straße|Strasse|Str\.|Weg|Allee|Platz)
      | (?:Calle|Avenida|Paseo|Rua|Via|Viale|Piazza) \ (?:d[aeo]l?\ (?:la\ )?)?
        {_NAME} (?:\ {_NAME}){{0,2}} ,?
      | (?:ул\.|улица) \ ?[^\W\d]{{2,24}} ,? (?:\ д\.)?
      | P\.?O\.?\ Box
    ) \ {_NUMBER} (?![.,]\d)"""

_FILE_OR_ATTRIBUTE = re.compile(
    r"(?i)@[\d.]+x\.|\.(?:png|jpe?g|gif|svg|webp|avif|js|mjs|css|json|tgz|ya?ml|service|socket)$"
)
_REMOTE_LOGIN = re.compile(r"(?:\b(?:ssh|scp|sftp|rsync) (?:-\w+ (?:\S+ )?)*|://|\]:)$")
_BEFORE_A_CONSTANT = re.compile(r"(?:[=<*%^&]|[\w)] [-+/>]|\breturn|\bmod|\#define \w+) ?-?$")
_REGIONS_OF_BARE_NUMBERS = ("US", "IN", "CN", "RU", "GB", "DE", "FR", "JP", "SA", "AU")
_CODE_FENCE = re.compile(r"```(?!(?:csv|json|te?xt|plaintext|markdown|ya?ml)\b)[a-z]")
_SHORTEST_UNLINKED = 6  # as in "password hunter2", and not "password 2FA"
_LOOK_BACK = 80
_LONGEST_CODE_BLOCK = 4000

Check = Callable[[re.Match[str], str], str | None]
"""Takes a match and its value. Gives the value, the start of it that counts, or None."""


class Detector(NamedTuple):
    kind: str
    pattern: re.Pattern[str]
    check: Check
    sign: re.Pattern[str]
    """Quick to search for, and in any text that the pattern matches."""


def identity(kind: str, value: str) -> str:
    """A key that two spellings of one value share."""
    if kind in ("PASSWORD", "API_KEY"):
        return value.replace("__", "_").replace("--", "-")
    if kind in ("EMAIL", "IP_ADDRESS"):
        return value.lower().replace("%40", "@").replace("__", "_")
    compact = re.sub(r"[\W_\u30fc]", "", value.lower())
    return compact[-9:] if kind == "PHONE" else compact  # with or without a country code


def _before(found: re.Match[str]) -> str:
    return found.string[max(found.start() - _LOOK_BACK, 0) : found.start()]


def _after(found: re.Match[str]) -> str:
    return found.string[found.end() : found.end() + 2]


def _any(found: re.Match[str], value: str) -> str:
    return value


def _named_key(found: re.Match[str], value: str) -> str | None:
    is_a_call = _after(found).startswith(("(", "["))
    is_an_attribute = re.fullmatch(r"[a-z_]+\d{0,3}(?:\.[A-Za-z_]+\d{0,3}[a-z_]*)+", value)
    return None if is_a_call or is_an_attribute else value


def _password(found: re.Match[str], value: str) -> str | None:
    """Tell a password from the words or the code that follow "password" just as often."""
    link = found["link"].strip()
    has_a_digit = any(each.isdigit() for each in value)
    if _STAND_IN.fullmatch(value) or re.search(r"\[[A-Z_]+_\d+\]|\[redacted", value):
        return None
    if found[0].lower().lstrip("myour ").startswith("pin"):  # also a contact on a circuit board
        return value if value.isdigit() and len(value) in (4, 5, 6) else None
    if found["quote"] and link not in ("", "to"):
        return None if " " in value and not found["owner"] else value
    if _CODE_EXPRESSION.fullmatch(value) or re.fullmatch(r"\d+[-+]\w*|\d+\w?\.\d+", value):
        return None
    if has_a_digit or (link and re.search(r"\w[!@#$%&^]+\w|[@#$%&^]$", value)):
        return value if link or len(value) >= _SHORTEST_UNLINKED else None
    return _word_as_password(found, value.rstrip("!"))


def _unless_a_stand_in(found: re.Match[str], value: str) -> str | None:
    return None if _STAND_IN.fullmatch(value) else value


def _login_password(found: re.Match[str], value: str) -> str | None:
    """Accept `curl -u name:password`, and not the ids of `docker run -u 1000:1000`."""
    return None if value.isdigit() or "$" in value[:2] else _unless_a_stand_in(found, value)


def _word_as_password(found: re.Match[str], word: str) -> str | None:
    """Accept a plain word in "my password is sunshine.", or alone on a line after a label."""
    rest_of_line = found.string[found.end() : found.end() + _LOOK_BACK].partition("\n")[0]
    if found["owner"] and found["link"].strip() not in ("", "to"):
        stands_alone = re.match(r"\s*(?:$|[.,]|and\b)", rest_of_line)
    else:
        is_a_setting = found["link"] in (":", "=") and word.lower() not in _before(found).lower()
        stands_alone = re.fullmatch(r"\s*", rest_of_line) if is_a_setting else None
    is_a_name_in_code = re.search(r"(?i)pass|pwd|^Secret", word) or not word.isalpha()
    if not stands_alone or is_a_name_in_code or _DESCRIBES_A_PASSWORD.fullmatch(word):
        return None
    return word


def _email(found: re.Match[str], value: str) -> str | None:
    is_a_login = value.startswith(("git@", "hg@")) or _REMOTE_LOGIN.search(_before(found))
    is_a_path_or_call = re.match(r":[/~]|\(\)", _after(found))
    return None if is_a_login or is_a_path_or_call or _FILE_OR_ATTRIBUTE.search(value) else value


def _iban(found: re.Match[str], value: str) -> str | None:
    """The pattern may take in short words that follow, so try without them too."""
    ends = [len(value), *(gap.start() for gap in reversed(list(re.finditer("[ -]", value))))]
    return next((value[:end] for end in ends if iban.is_valid(value[:end], False)), None)


def _ssn(found: re.Match[str], value: str) -> str | None:
    return value if "-" in value or ssn.is_valid(value.replace(" ", "-")) else None


def _card(found: re.Match[str], value: str) -> str | None:
    if not value.isdigit():
        return value
    is_labelled = re.search(r"(?i)card|\bcc|\bpan\b", _before(found))
    return value if luhn.is_valid(value) and (is_labelled or not _is_a_constant(found)) else None


def _phone(found: re.Match[str], value: str) -> str | None:
    if not value.isdigit():
        return value
    numbers = (phonenumbers.parse(value, region) for region in _REGIONS_OF_BARE_NUMBERS)
    if _is_a_constant(found):
        return None
    return (
        value if value.startswith("0") or any(map(phonenumbers.is_valid_number, numbers)) else None
    )


def _is_a_constant(found: re.Match[str]) -> bool:
    """Whether a run of digits is a limit such as 2^31 - 1, or in a calculation or a program."""
    number = int(found[0])
    if (
        any(near.bit_count() == 1 for near in (number - 1, number, number + 1))
        or len(set(found[0])) == 1
    ):
        return True
    if found[0] in "01234567890":
        return True
    if _before(found).endswith(("'", '"')):
        return False
    fence = found.string.rfind("```", max(found.start() - _LONGEST_CODE_BLOCK, 0), found.start())
    is_in_a_program = fence >= 0 and _CODE_FENCE.match(found.string, fence)
    return bool(is_in_a_program or _BEFORE_A_CONSTANT.search(_before(found)))


def _ip_address(found: re.Match[str], value: str) -> str | None:
    """Leave addresses that lead to nobody, and the likes of 8.8.8.8 and version 1.2.3.4."""
    try:
        address = ipaddress.ip_address(value)
    except ValueError:
        return None
    if _NETWORK_SIZE.match(found.string, found.end()):
        return None
    if address.version == 6:
        return value
    is_nobodys = value.endswith(".0") or any(address in each for each in _NOBODYS_NETWORKS)
    is_small = max(address.packed) < 10
    return None if is_nobodys or is_small or _BEFORE_A_VERSION.search(_before(found)) else value


_DIGIT = r"[0-9]"
DETECTORS = [
    Detector(kind, re.compile(pattern), check, re.compile(sign))
    for kind, pattern, check, sign in (
        ("API_KEY", _KEY, _any, r"[-_.A][-\w]{8}"),
        ("API_KEY", _NAMED_KEY, _named_key, _DIGIT),
        ("API_KEY", _URL_PASSWORD, _any, "@"),
        ("EMAIL", _EMAIL, _email, "[@%]"),
        ("PASSWORD", _PASSWORD_OF_WORDS, _any, PASSWORD_WORD),
        ("PASSWORD", _PASSWORD, _password, PASSWORD_WORD),
        ("PASSWORD", _PASSWORD_IN_XML, _unless_a_stand_in, PASSWORD_WORD),
        ("PASSWORD", _PASSWORD_IN_A_TABLE, _unless_a_stand_in, PASSWORD_WORD),
        ("PASSWORD", _PASSWORD_OF_A_LOGIN, _login_password, "-u"),
        ("IBAN", _IBAN, _iban, r"[0-9]{4}"),
        ("IBAN", _NAMED_IBAN, _any, r"[0-9]{4}"),
        ("IP_ADDRESS", _IP, _ip_address, r"[.:][0-9A-Fa-f:]"),
        ("SSN", _NAMED_SSN, _any, r"[0-9]{2}"),
        ("CARD", _CARD, _card, r"[0-9]{4}"),
        ("CARD_CODE", _CARD_CODE, _any, r"[0-9]{3}"),
        ("SSN", _SSN, _ssn, r"[0-9]{4}"),
        ("PHONE", _PHONE, _phone, _DIGIT),
        ("PHONE", _NAMED_PHONE, _any, _DIGIT),
        ("ADDRESS", _HOUSE_FIRST, _any, _DIGIT),
        ("ADDRESS", _HOUSE_LAST, _any, _DIGIT),
    )
]
"""In the order in which they are applied: a card's digits must not be taken for a phone's."""
