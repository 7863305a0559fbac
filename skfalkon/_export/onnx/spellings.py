"""Regular expressions, in the syntax of RE2, that find a level as the encoder does.

The encoder rewrites a text before it looks it up, to forgive case, spaces, a final stop and zeros.
ONNX cannot rewrite a text, so a graph matches it against all that would be rewritten to a level.

Some spellings are found only if the fit saw them: those with full-width letters, ligatures, other
scripts' digits or invisible characters inside, an unusual exponent as in "120e-1", or only stops.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal

from ..._tables.reading.cells import as_text
from ..._tables.reading.levels import GAPS, NUMBER, LevelIndex, as_parsed, folded

# A pattern is ended after this many characters, which RE2 can match within its memory. For the
# same reason, a level with more characters than the second number is only found as it stands.
_LONGEST_PATTERN, _LONGEST_LEVEL = 5000, 500
_SPACES = "\t-\r\x1c- \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
# At the ends of a text, there may also be characters of no width.
_PADDING, _STOP = f"[{_SPACES}\u200b\ufeff]*", "[.,;]"
_IN_ANY_CASE = f"(?i:{{}}){_STOP}*"
# RE2 knows the other case of a letter only if that is one letter too.
_LONG_FOLDS = "ß", "İ"

#: A frame with "{}" in it, and what goes there. Levels share frames, which keeps patterns short.
Spelling = tuple[str, str]


def level_patterns(levels: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Patterns with weights, which add up to the level's distance from the end of `levels`.

    No pattern matches a text that is no level. A pattern for each level would be slow, so the
    distance is written as two digits, and a pattern takes all levels that share one of them.
    """
    base = math.isqrt(len(levels)) + 1
    by_weight = defaultdict(list)
    for place, spellings in _spellings(levels).items():
        high, low = divmod(len(levels) - place, base)
        for weight in filter(None, (high * base, low)):
            by_weight[weight].append(spellings)
    for weight, group in by_weight.items():
        some, length = list[Spelling](), 0
        for spellings in group:
            some += spellings
            length += sum(len(core) for _, core in spellings)
            if length > _LONGEST_PATTERN or spellings is group[-1]:
                yield _pattern(some), weight
                some, length = [], 0


def word_pattern(word: str) -> str:
    """Matches a word that recurs among numbers, such as "ask us", in which no space counts."""
    letters = _PADDING.join(map(_letter, word[:_LONGEST_LEVEL]))
    return _pattern([(_IN_ANY_CASE, rf"\+*{_PADDING}{_with_long_folds(letters)}{_PADDING}")])


def _pattern(spellings: Iterable[Spelling]) -> str:
    cores = defaultdict(list)
    for frame, core in sorted(spellings):
        cores[frame].append(core)
    framed = (frame.format("|".join(some)) for frame, some in cores.items())
    return f"{_PADDING}(?:{'|'.join(framed)}){_PADDING}"


def _spellings(levels: Sequence[str]) -> dict[int, set[Spelling]]:
    """The spellings of the level at each place. The encoder's own index says whose each one is."""
    index, n_alike = LevelIndex(levels), Counter(map(folded, levels))
    found: dict[int, set[Spelling]] = defaultdict(set)
    for text in (*levels, *sorted(GAPS), "true", "false"):
        if len(text) > _LONGEST_LEVEL:
            continue
        # Where two levels differ only in case or a final stop, those are not forgiven.
        strict = n_alike[folded(text)] > 1
        rewrite = as_text if strict else folded
        found[index.place_by(rewrite, text)].update(_as_words(text, rewrite(text), strict))
        if (number := as_parsed(text)).isascii() and NUMBER.fullmatch(number.lower()):
            found[index.place_by(as_parsed, text)].update(_as_numbers(Decimal(number)))
    return {place: spellings for place, spellings in found.items() if place >= 0}


def _letter(letter: str) -> str:
    """Matches the letter, also with its accents apart, or for a space any run of spaces."""
    if letter == " ":
        return f"[{_SPACES}]+"
    apart = unicodedata.normalize("NFD", letter)
    return re.escape(letter) if apart == letter else f"(?:{letter}|{re.escape(apart)})"


def _with_long_folds(pattern: str) -> str:
    for letter in _LONG_FOLDS:
        pattern = pattern.replace(letter.casefold(), f"(?:{letter.casefold()}|{letter})")
    return pattern


def _as_words(text: str, key: str, strict: bool) -> Iterator[Spelling]:
    """The `key` that a text is rewritten to, and the text if it has other letters, like "m²"."""
    own = " ".join(text.split()).rstrip("" if strict else ".,;")
    for form in (key, *[own] * (own.lower() != key.lower())):
        core = "".join(map(_letter, form))
        if strict:
            yield "(?:{})", core
        else:  # A space before a final stop counts, so "a ." is not "a".
            yield _IN_ANY_CASE, _with_long_folds(core) + _STOP * form.endswith(" ")


def _as_numbers(number: Decimal) -> Iterator[Spelling]:
    """The number with any zeros around it, both written out and as in "1.2e+05"."""
    for power in {0, number.adjusted()}:
        digits = re.escape(f"{abs(number).scaleb(-power):f}".lstrip("0")) or r"\.?0"
        zeros = "0*" if "." in digits else r"(?:\.0*)?"
        sign, power_sign = ("-" if minus else r"\+?" for minus in (number.is_signed(), power < 0))
        exponent = f"[eE]{power_sign}0*{abs(power)}" if power else "(?:[eE][-+]?0+)?"
        yield f"{sign}0*(?:{{}}){zeros}{exponent}{_STOP}*", digits
