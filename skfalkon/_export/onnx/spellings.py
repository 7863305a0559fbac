"""Which texts a graph can read as the encoder does, among the levels of a category.

The encoder forgives case, spaces, zeros and Unicode forms, and ONNX can rewrite only the case. So
a graph looks up the usual spellings in tables. Of the other texts, those that match a pattern may
be a level and are refused, and the rest are unseen for the encoder too.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import cache

from ..._tables.reading.cells import as_text
from ..._tables.reading.levels import GAPS, MISSING, NUMBER, LevelIndex, as_parsed

# The patterns are in the syntax of RE2, which compiles this many characters within its memory.
_LONGEST_PATTERN = 30_000
_SPACE, _STOPS = r"[\s\x0b\x1c-\x1f]", "[.,;]*"
_CASES = str.lower, str.upper, str.title
# No character beyond this has another case or form.
_LAST_VARIED = 0x2FFFF
# Numbers are written out only up to this exponent, and `Decimal` rounds them to this many digits.
_LARGEST_EXPONENT, _DIGITS = 30, 28


def known_spellings(levels: Sequence[str]) -> tuple[dict[str, int], dict[str, int]]:
    """Texts, each with the place that the encoder finds for it, or -1.

    The first table is for a text as it stands. The second is for the others, in lower case.
    """
    index, plain = LevelIndex(levels), list(map(as_text, levels))
    texts = [*levels, *plain, MISSING]
    # A graph can change the case of ASCII letters only.
    texts += [case(t) for t in plain if not t.isascii() for case in _CASES]
    lowered = [*(t.lower() for t in plain if t.isascii()), *sorted(GAPS), "true", "false"]
    for number in filter(None, map(_written_out, map(as_parsed, levels))):
        lowered += [number] if "." in number else [number, f"{number}.0"]
    return (
        {text: max(index.place_of(text), -1) for text in texts},
        {text: max(index.place_in_any_case(text), -1) for text in lowered},
    )


def near_spellings(levels: Sequence[str]) -> list[str]:
    """Patterns, of which one matches every text that the encoder would take for a level."""
    keys = set(map(as_parsed, levels))
    numbers = {key for key in keys if NUMBER.fullmatch(key.lower())}
    words = keys - numbers | (GAPS if MISSING in keys else set())
    words |= {word for word in ("true", "false") if as_parsed(word) in keys}
    forms = list(_alternatives(map(_word_pattern, sorted(words))))
    if numbers:
        written = sorted(filter(None, map(_written_out, numbers)))
        forms += _number_patterns(written)
    patterns = [f"(?i){_SPACE}*(?:{form}){_STOPS}{_SPACE}*" for form in forms]
    alphabet = "".join(words) + " .,;" + "0123456789+-e" * bool(numbers)
    changing = _changing_characters(alphabet, words) + r"]|[^\P{Nd}0-9" * bool(numbers)
    return [*patterns, f"(?s).*(?:[{changing}]).*"]


def _written_out(key: str) -> str | None:
    """A number without an exponent, if the key is a number of moderate size."""
    if not NUMBER.fullmatch(key.lower()) or abs(Decimal(key).adjusted()) > _LARGEST_EXPONENT:
        return None
    return f"{Decimal(key):f}"


def _alternatives(patterns: Iterable[str]) -> Iterator[str]:
    """The patterns, joined by "|" into as few as RE2 can take."""
    some: list[str] = []
    length = 0
    for pattern in patterns:
        some.append(pattern)
        if (length := length + len(pattern)) > _LONGEST_PATTERN:
            yield "|".join(some)
            some, length = [], 0
    if some:
        yield "|".join(some)


def _escaped(text: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else rf"\x{{{ord(c):x}}}" for c in text)


def _word_pattern(word: str) -> str:
    def piece(match: re.Match[str]) -> str:
        if match[0] == " ":
            return f"{_SPACE}+"
        # A German "ß" is folded to "ss".
        return r"[s\x{df}]+" if match[0].startswith("ss") else _escaped(match[0])

    return re.sub(r"(?s)ss+|.", piece, word)


def _number_patterns(numbers: Sequence[str]) -> list[str]:
    """The numbers with any sign and zeros, and all those that only arithmetic could compare."""
    digits = [number.lstrip("-").lstrip("0") for number in numbers]
    whole = _alternatives(each for each in digits if "." not in each)
    broken = _alternatives(_escaped(each) for each in digits if "." in each)
    return [
        *(rf"[-+]?0*(?:{some})(?:\.0*)?" for some in whole),
        *(rf"[-+]?0*(?:{some})0*" for some in broken),
        rf"[-+]?(?:[\d.]+e[-+]?\d{{1,3}}|[\d.]{{{_DIGITS + 1},}})",
    ]


def _letters(text: str) -> str:
    """The text without case, with every accent as a character of its own."""
    return unicodedata.normalize("NFKD", as_text(text).casefold())


@cache
def _rewritten() -> dict[str, frozenset[str]]:
    """The characters that folding changes by more than their case, with the letters they give."""
    return {
        c: frozenset(_letters(c))
        for c in map(chr, range(128, _LAST_VARIED + 1))
        if as_text(c) != c or len(c.casefold()) > 1
        if c not in "ßẞ"
    }


def _changing_characters(alphabet: str, words: Iterable[str]) -> str:
    """The body of a class: what folding could turn into a part of a word, unseen by its pattern."""
    letters = frozenset(_letters(alphabet)) | {" "}
    found = {c for c, gives in _rewritten().items() if gives <= letters}
    # Accents that come apart from their letters, and several on one letter, in any order.
    found.update(*(unicodedata.normalize("NFD", c)[1:] for c in set(alphabet)))
    for word in (word for word in words if not word.isascii()):
        pairs = (word[i : i + 2] for i in range(len(word) - 1))
        found.update(*(pair for pair in pairs if all(map(unicodedata.combining, pair))))
    codes = set(map(ord, found))
    firsts, lasts = (sorted(c for c in codes if c + step not in codes) for step in (-1, 1))
    return "".join(rf"\x{{{a:x}}}-\x{{{b:x}}}" for a, b in zip(firsts, lasts, strict=True))
