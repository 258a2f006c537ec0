"""Reads numbers as people and models write them: with groups, as fractions, with powers, in LaTeX."""

import re
import unicodedata
from decimal import Decimal
from fractions import Fraction

from attrs import frozen

MAX_NUMBER_CHARACTERS = 1000

_FACTORS = {
    "%": Fraction(1, 100),
    "percent": Fraction(1, 100),
    "thousand": Fraction(10**3),
    "million": Fraction(10**6),
    "billion": Fraction(10**9),
    "trillion": Fraction(10**12),
}
_GAP = "'\u2019\u00a0\u2009\u202f"  # what stands between groups of digits and can mean nothing else
_WITH_POINT = rf"""
    (?!0) \d{{1,3}} (?: (?: ,\d\d ){{0,8}} (?: ,\d{{3}} )+ | (?: [{_GAP}]\d{{3}} )+ )
    (?! \d | ,\d ) (?: \.\d+ )?"""
_WITH_COMMA = rf"""
      (?!0) \d{{1,3}} (?: [.{_GAP}]\d{{3}} )+ ,\d+
    | (?!0) \d{{1,3}} (?: \.\d{{3}} ){{2,}} (?!\d)
    | (?<!\d,) \d+ ,\d++ (?! [,.]\d )    # 1,2,3 is a list
"""
_DECIMAL = rf"(?: {_WITH_POINT} | {_WITH_COMMA} | \d+ (?: \.\d+ )* | (?<![\w.]) \.\d+ )"

NUMBER = re.compile(
    rf"""
    (?: (?<![A-Za-z\d)\]}}-]) (?P<sign> [-\u2212\u2013] ) [$€£¥]? )?    # not a hyphen
    (?<!\d)
    (?: (?P<whole> \d+ ) [ ] (?= \d+/\d ) )?
    (?P<digits> {_DECIMAL} )
    (?: [eE] (?P<exponent> [-+]? \d{{1,3}} ) \b
      | [ ]* [x\u00d7*·] [ ]* 10 \^ (?P<tens> [-+]? \d{{1,3}} ) (?!\d)
      | \^ (?P<power> [-+]? \d+ )
      | [ ]? [/\u2044] [ ]? (?P<denominator> -? {_DECIMAL} )
    )?""",
    re.X,
)
_FACTOR = re.compile(rf"[ \u00a0\u202f]*(%|(?:{'|'.join(list(_FACTORS)[1:])})\b)", re.I)
# The digits of m^2, x_1 and CO2 are part of a name.
_ENDS_IN_NAME = re.compile(r"(?:[A-Za-z)][ ]*\^|[A-Za-z]_?)\Z")
# Those of √2, x/4 and 2π are part of a value that is not read.
_ENDS_IN_OPERATOR = re.compile(r"[√/^][ (]*\Z")
_STARTS_WITH_OPERATOR = re.compile(r" *[π√^]")

_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_PLAIN_FRACTION = r"\\[dtc]?frac *(?:\{ *(-?[\d.,]+) *\}|(\d)) *(?:\{ *(-?[\d.,]+) *\}|(\d))"
_REWRITES = [
    (r"(?<=\d)(?:\{,\}|,\\!)(?=\d)", ","),
    (r"(?<=\d)(?:\\[,; ]| )(?=\d{3}(?![\d/]))", "\u2009"),
    (rf"(?<=\d) *{_PLAIN_FRACTION}", r" \1\2/\3\4"),
    (_PLAIN_FRACTION, r"\1\2/\3\4"),
    (r"\} *\{", "/"),  # what is left of a fraction holds more than numbers
    (r"(?<=\d)\*\*(?=-?\d)", "^"),
    (r"\\(?:times|cdot)(?![a-z])", "*"),
    (r"\\pi(?![a-z])", "π"),
    (r"\\sqrt(?:\[\d\])?|\bsqrt", "√"),
    (r"\\[A-Za-z]+|\\[,;! ]", " "),
    (r"[\\{}]", ""),
]


@frozen
class Number:
    """A value and, for a percentage or a word such as "million", what it is to be multiplied by."""

    value: Fraction
    factor: Fraction = Fraction(1)

    def equals(self, other: "Number") -> bool:
        """Whether two numbers agree. A question may have named the unit, so 50% equals both 0.5 and 50."""
        if self.value * self.factor == other.value * other.factor:
            return True
        return self.value == other.value and 1 in (self.factor, other.factor)


def only_number(text: str) -> Number | None:
    """The number that the text is, apart from a currency sign and a full stop."""
    text = _plain(text).strip().lstrip("+").strip("$€£¥ \u00a0").removesuffix(".")
    found = NUMBER.match(text)
    if found and (found.end() == len(text) or _FACTOR.fullmatch(text, found.end())):
        return _read(found)
    return None


def final_number(text: str) -> Number | None:
    """The last number in the last ``\\boxed{}``, or else in the whole text."""
    text = _plain(_boxed(text))
    last = None
    for found in NUMBER.finditer(text):
        if not _ENDS_IN_NAME.search(_before(found)):
            last = found
    if (
        last is None
        or _ENDS_IN_OPERATOR.search(_before(last))
        or _STARTS_WITH_OPERATOR.match(text, last.end())
    ):
        return None
    return _read(last)


def _before(found: re.Match[str]) -> str:
    return found.string[max(found.start() - 8, 0) : found.start()]


def _boxed(text: str) -> str:
    _, box, rest = text.rpartition("\\boxed{")
    depth = 1
    for brace in re.finditer("[{}]", rest) if box else ():
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return rest[: brace.start()]
    return text


def _plain(text: str) -> str:
    """Spell LaTeX, raised digits and signs such as ¾ as they would be typed."""
    text = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", lambda raised: "^" + raised[0].translate(_SUPERSCRIPTS), text)
    text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)
    text = re.sub(
        "[¼-¾⅐-⅞]", lambda sign: unicodedata.normalize("NFKC", sign[0]).replace("\u2044", "/"), text
    )
    text = re.sub(r"\s+", lambda space: space[0][0] if "\n" not in space[0] else "\n", text)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    return text


def _read(found: re.Match[str]) -> Number | None:
    if len(found[0]) > MAX_NUMBER_CHARACTERS or len(found["power"] or "") > 4:
        return None
    try:
        value = _decimal(found["digits"]) ** int(found["power"] or 1)
        value *= Fraction(10) ** int(found["exponent"] or found["tens"] or 0)
        value /= _decimal(found["denominator"] or "1")
    except ArithmeticError:  # a division by zero, or a version such as 1.2.3
        return None
    value += int(found["whole"] or 0)
    factor = _FACTOR.match(found.string, found.end())
    return Number(-value if found["sign"] else value, _FACTORS[factor[1].lower()] if factor else Fraction(1))


def _decimal(text: str) -> Fraction:
    digits = text.removeprefix("-")
    if re.fullmatch(_WITH_COMMA, digits, re.X) and not re.fullmatch(_WITH_POINT, digits, re.X):
        text = text.replace(".", "").replace(",", ".")
    return Fraction(Decimal(re.sub(f"[,{_GAP}]", "", text)))
