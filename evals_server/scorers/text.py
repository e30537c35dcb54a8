"""How scorers read an answer's text: without typography or Markdown.

Numbers are read here too, for every scorer. `with_plain_numbers` rewrites each in one spelling, so that
equal numbers become equal text and a part of a number can be told from a whole one.
"""

import html
import re
import unicodedata
from decimal import Decimal
from functools import lru_cache
from math import gcd
from string import ascii_lowercase

from evals_server.core.text import composed

# Patterns that few texts need are kept as text, since compiling them all would slow the start.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("‘’‚‛ʼ′", "'")
    | dict.fromkeys("“”„‟«»「」『』", '"')
    | dict.fromkeys("‐‒–—―−〜", "-")
    | dict.fromkeys("\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff\ufe0f\u0640", "")
    | {"。": ". ", "、": ", ", "،": ", ", "؟": "?", "؛": ";", "।": ".", "٫": ".", "٬": ",", "٪": "%"}
    | {"⁄": "/", "【": "[", "】": "]"}
)
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_ANY_DIGIT = re.compile(r"\d")
_RAISED = "⁰¹²³⁴-⁹"
# Unicode's compatibility form would turn 10² into 102 and 2½ into 21/2. After a year, it marks a footnote.
_AFTER_A_DIGIT = rf"[⁻{_RAISED}¼-¾⅐-⅞](?<=[0-9].)[{_RAISED}]*"
_FOOTNOTE = rf"[{_RAISED}](?:(?<=[.,;!?].)|(?<=[a-z]{{4}}.))[{_RAISED}]*"
_EMPHASIS = r"(\*\*\*?|`{1,2}|\*(?<![\w*]\*)|_(?<!\w_)_?)(?![\s*_`])([^\n]{1,200}?)(?<!\s)\1"
_STARRED_POWER = r"\*\*(?<=[0-9]\*\*)(?<!\*[0-9]\*\*)(?<!\*[0-9]{2}\*\*)(?=[0-9]++(?!\*))"
_MOST_MARKS = 20_000
_LINK = r"\[([^\[\]]{1,200})\]\(([^()\s]{1,2000})\)"
_LATEX = r"\\[dt]?frac\{(\d+)\}\{(\d+)\}|\\([_*$%#.-])|\{(,)\}|\^\{(-?\d+)\}|\\,"
_ENTITY = r"&#?\w{2,8};"
# Struck text is no part of the answer, and a raised number is a power or a footnote.
_INLINE_MARKUP = (
    r"</?(?:b|i|u|em|strong|code|mark)>|~~[^~\n]{1,200}~~|<(s|del)>[^<]{0,200}</\1>"
    r"|<sup>\[?([0-9]{1,3})\]?</sup>"
)
_RAISE = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_SPACED_PUNCTUATION = r" (?=[%?!:;](?!\w))"
_SPACE_BESIDE_UNSPACED = rf" (?:(?=[{_UNSPACED}])|(?<=[{_UNSPACED}] ))"


def plain(text: str) -> str:
    """Remove differences of typography, Markdown, spacing and Unicode form, but keep the case."""
    if "&" in text:
        text = re.sub(_ENTITY, lambda entity: html.unescape(entity[0]), text)
    if "</" in text or "~~" in text:
        text = re.sub(_INLINE_MARKUP, lambda markup: (markup[2] or "").translate(_RAISE), text)
    if not (text.isascii() or unicodedata.is_normalized("NFKC", text)):
        text = re.sub(_FOOTNOTE, r"[\g<0>]", re.sub(_AFTER_A_DIGIT, _spell_raised, text)).replace("´", "'")
        text = composed("NFKC", text)
    if not text.isascii():
        text = _NOT_ASCII.sub(
            lambda run: _plain_characters(run[0]), text.replace("« ", "«").replace(" »", "»")
        )
    if "\\" in text or "{" in text:
        text = re.sub(
            _LATEX, lambda m: f"{m[1]}/{m[2]}" if m[1] else f"^{m[5]}" if m[5] else m[3] or m[4] or " ", text
        )
    if "](" in text:
        addresses = [address for label, address in re.findall(_LINK, text) if not label.isdecimal()]
        text = re.sub(_LINK, lambda link: f"[{link[1]}]" if link[1].isdecimal() else link[1], text)
        text = " ".join([text, *addresses])
    if "**" in text:
        text = re.sub(_STARRED_POWER, "^", text)
    # Twice, since emphasis nests. Each mark costs a search for its partner, so a flood of them is left alone.
    for _ in range(2 if text.count("*") + text.count("_") + text.count("`") <= _MOST_MARKS else 0):
        if "*" in text or "_" in text or "`" in text:
            text = re.sub(_EMPHASIS, lambda m: f" {m[2]}" if m[2][0] == "-" else m[2], text)
    text = " ".join(text.split())
    if " %" in text or " ?" in text or " !" in text or " :" in text or " ;" in text:
        text = re.sub(_SPACED_PUNCTUATION, "", text)
    # Thai, Chinese, Japanese and Korean all lie above U+0DFF, and take spaces as a matter of taste.
    if not text.isascii() and max("".join(_NOT_ASCII.findall(text))) > "\u0dff":
        text = re.sub(_SPACE_BESIDE_UNSPACED, "", text)
    return text


def _spell_raised(found: re.Match[str]) -> str:
    start, marks = found.start(), found[0]
    if not (marks[0].isdigit() or marks[0] == "⁻"):
        return f" {marks}"
    return f"[{marks}]" if start >= 4 and found.string[start - 4 : start].isdecimal() else f"^{marks}"


def _plain_characters(run: str) -> str:
    return _ANY_DIGIT.sub(lambda digit: str(unicodedata.decimal(digit[0])), run.translate(_TYPOGRAPHY))


def normalise(text: str) -> str:
    """Remove differences of case too."""
    text = plain(text)
    # Folding splits some letters, such as "ǰ", and gives the Turkish "İ" a second dot.
    return text.lower() if text.isascii() else composed("NFKC", text.casefold().replace("i\u0307", "i"))


_CAPITAL_INSIDE = re.compile("[A-Z](?<=[a-z]{2}.)")


def split_at_capitals(text: str) -> str:
    """Part words that ran together when their markup was lost, as in "sung byJoni", but not "PayPal"."""

    def part(capital: re.Match[str]) -> str:
        before = text[max(0, capital.start() - 30) : capital.start()].rstrip(ascii_lowercase)
        return capital[0] if before[-1:].isupper() else f" {capital[0]}"

    return _CAPITAL_INSIDE.sub(part, text)


# Brackets after "is" or "=" hold the answer itself, and those after a quote or bracket are part of JSON.
_CITATION = (
    r"\[(?:(?<=[\w.,;!?)\]%]\[)|(?<=[\w.,;!?)\]%\"] \[)(?<!\bis \[)(?<!\bare \[)(?<!\], \[)(?<!\],\[)|(?=\^)"
    r"|(?<!.\[)(?=\d+\]:? \w))(?:\^|(?:doc(?:ument)?|source|ref|cite|passage):? ?)?"
    r"\d{1,3}(?:(?:, ?|[-:])\d{1,3}){0,20}(?:\^|†[^\]]{0,100})?\]|\[\[\d{1,3}\]\]"
)
_NAMED_SOURCE = r"\((?:source|doc(?:ument)?|passage):? \d{1,3}\)"


def without_citations(text: str) -> str:
    """Remove marks such as [5] from normalised text."""
    if "(" in text:
        text = re.sub(_NAMED_SOURCE, "", text)
    if "[" not in text or text.startswith(("{", "[[")):
        return text
    return " ".join(re.sub(_CITATION, " ", text).split())


MINUS = "−"
"""The sign of a negative number in plain numbers. Normalised text has no other use for this character."""
SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SCALE_OF = dict(zip("kmbt", SCALES, strict=True))

# A dash is a sign unless it joins the number to a word or another number, as in COVID-19 and 3-5.
_SIGN = re.compile(r"-(?<![0-9a-zß-ԯ%°]-)(?=[$€£¥₹]?\.?[0-9])")
_SIGN_IN_WORDS = r"(?<![0-9] )(?<!or )\b(?:minus|negative) (?=[$€£¥₹]?\.?[0-9])"
_MONEY = r"([$€£¥₹])(?:(?<![0-9].)(?<![0-9] .) )?(−?[0-9][0-9.,]{0,20}+)(?: ?(k|mn?|bn?|tn)\b)?"
_UNDERSCORE = r"_(?<=[0-9]_)(?=[0-9]{3}(?![0-9]))"
_BARE_POINT = re.compile(r"\.(?<![\w.)\]\"']\.)(?=[0-9])")
_SPACED_RANGE = re.compile(r" - (?<=[0-9] - )(?=[0-9])")
# Only runs that hold more than digits need rewriting.
_NUMBER = re.compile(
    r"([0-9](?<![0-9]{2})[0-9]*+(?=[.,:/'^e x×*])"
    r"(?:(?<![0-9]{4})(?:[ '][0-9]{3}(?![0-9]))++)?(?:[.,:/][0-9]++)*+)"
    r"(?: (?P<part>[0-9]/[0-9]{1,2})(?![0-9/]))?"
    r"(?:(?:e\+?| ?[x×*] ?10\^)(?P<tens>[-−]?[0-9]{1,2})(?![0-9a-z])|\^(?P<power>[-−]?[0-9]++))?"
    rf"(?: (?P<scale>{'|'.join(SCALES)})\b)?"
)
_LONGEST_NUMBER = 60
_GROUPED = (
    r"([1-9][0-9]{0,2}(?:([, '])[0-9]{3}(?:\2[0-9]{3})*|(?:,[0-9]{2})+,[0-9]{3}"
    r"|(?:\.[0-9]{3}){2,}|\.[0-9]{3}(?=,)))(?:[.,]([0-9]+))?"
)
_DECIMAL = re.compile(r"([0-9]+)(?:[.,]([0-9]+))?")
_PLAIN_NUMBER = rf"{MINUS}?[0-9]+(?:[.:/^]{MINUS}?[0-9]+)*"

NUMBER_STARTS = rf"(?<![0-9{MINUS}])(?<![0-9][.:/^])"
NUMBER_ENDS = r"(?![0-9]|[.:/^]−?[0-9]|k\b)"


def with_plain_numbers(text: str) -> str:
    """Rewrite the numbers of a normalised text: "4,183.50" becomes 4183.5, and "2 million" 2000000."""
    if "-" in text:
        text = _SIGN.sub(MINUS, _SPACED_RANGE.sub("-", text))
    if "minus " in text or "negative " in text:
        text = re.sub(_SIGN_IN_WORDS, MINUS, text)
    if MINUS in text:
        text = re.sub(f"{MINUS}([$€£¥₹])", rf"\1{MINUS}", text)
    if "$" in text or not text.isascii():
        text = re.sub(_MONEY, lambda m: f"{m[1]}{m[2]} {_SCALE_OF[m[3][0]]}" if m[3] else m[1] + m[2], text)
    if "_" in text:
        text = re.sub(_UNDERSCORE, ",", text)
    return _NUMBER.sub(_rewrite_number, _BARE_POINT.sub("0.", text))


def _rewrite_number(found: re.Match[str]) -> str:
    written = found[0]
    if written.isdecimal() or len(written) > _LONGEST_NUMBER:
        return written
    # Version 3.10 is not version 3.1.
    if found.string.endswith(("v", "version "), 0, found.start()):
        return written
    return _plain_number(written, *found.groups())


@lru_cache(maxsize=4096)
def _plain_number(written: str, digits: str, part: str, tens: str, power: str, scale: str) -> str:
    value = _value_of(digits)
    if value is None:
        return _plain_parts(digits) + written[len(digits) :]
    if part:
        if (fraction := _value_of(part)) is None:
            numerator, denominator = map(int, part.split("/"))
            return f"{value * denominator + numerator:f}/{denominator}"
        value += fraction
    if power:
        if value != 10 or len(power) > 3:
            return written
        value, tens = Decimal(1), power
    value = value.scaleb(int((tens or "0").replace(MINUS, "-")) + SCALES.get(scale, 0))
    spelled = f"{value:f}"
    return spelled.rstrip("0").rstrip(".") if "." in spelled else spelled


def _value_of(digits: str) -> Decimal | None:
    """Read one number, or return None for a time, a date, a version, a code or a list."""
    if grouped := re.fullmatch(_GROUPED, digits):
        return Decimal(f"{re.sub('[^0-9]', '', grouped[1])}.{grouped[3] or 0}")
    if decimal := _DECIMAL.fullmatch(digits):
        # "3.000" is three in some countries and three thousand in others.
        unclear = decimal[2] == "000" and len(decimal[1]) <= 3
        is_code = len(decimal[1]) > 1 and decimal[1][0] == "0"
        return None if unclear or is_code else Decimal(f"{decimal[1]}.{decimal[2] or 0}")
    if fraction := re.fullmatch(r"([1-9][0-9]?)/(2|4|5|8|16)", digits):
        numerator, denominator = map(int, fraction.groups())
        if numerator < denominator and gcd(numerator, denominator) == 1:
            return Decimal(numerator) / denominator
    return None


def _plain_parts(digits: str) -> str:
    """Set the numbers of a date or a list apart, and drop the minutes of a full hour."""
    if digits.count("/") > 1 or re.match("[0-9]{4}/", digits):
        return digits.replace("/", "-")
    if digits.count(",") == 1 and "." not in digits:
        return digits.replace(",", ".")
    return re.sub(r"^0?([0-9]+):00$", r"\1", digits).replace(",", ", ")


def numbers_in(text: str) -> list[Decimal]:
    """Return the value of each number in the text, leaving out citation marks, times and versions."""
    values = []
    for number in re.findall(_PLAIN_NUMBER, with_plain_numbers(without_citations(normalise(text)))):
        found = re.fullmatch(r"(-?[0-9]+(?:\.[0-9]+)?)(?:/([1-9][0-9]*))?", number.replace(MINUS, "-"))
        if found and len(number) <= 2 * _LONGEST_NUMBER:
            values.append(Decimal(found[1]) / Decimal(found[2] or 1))
    return values


def refuse_placeholders(setting: str, assertion_type: str) -> str:
    """Return a scorer's setting, or raise ValueError if it holds a placeholder, which would stay as typed."""
    if found := re.search(r"\{\{\s*(?:input|expected|id|tags\.[^{}]{1,100}?)\s*\}\}", setting):
        raise ValueError(
            f"{found[0]} is not filled in here. Remove it, or write an assertion of type {assertion_type!r}, "
            "whose `value` takes placeholders."
        )
    return setting
