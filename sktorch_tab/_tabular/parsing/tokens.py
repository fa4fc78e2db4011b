"""How text is cut into words, and how many words a value seems to have."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache

_KANA = "\u3040-\u30ff"
_HAN = "\u4e00-\u9fff\u3005\u3400-\u4dbf\U00020000-\U0003ffff"
# Thai, Lao, Burmese and Khmer, which spell their words with letters but put no spaces between.
_UNSPACED_LETTERS = "\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff"
_UNSPACED = _KANA + _HAN + _UNSPACED_LETTERS
_ROUGH_WORD = re.compile(rf"[{_KANA}{_HAN}]|[{_UNSPACED_LETTERS}]{{1,5}}|[^\s{_UNSPACED}]+")
# A slash between digits belongs to a date, a fraction or a code.
_TAG_END = re.compile(r"[,|;\u060c\u3001]|(?<!\d)/|/(?!\d)")


def count_words(text: str) -> int:
    """Return roughly how many words `text` has, if it is prose."""
    return len(_ROUGH_WORD.findall(text))


def tags_in(text: str) -> list[str]:
    """Return the parts of `text` between commas, bars, semicolons and slashes."""
    return [tag for part in _TAG_END.split(text) if (tag := part.strip())]


def all_words(patterns: list[re.Pattern[str]], text: str) -> list[str]:
    """Return the words that these patterns find in a text.

    >>> all_words(word_patterns(), "c++|rust 東京都")
    ['c++', 'rust', '東', '京', '都', '東京', '京都']
    """
    return [word for pattern in patterns for word in pattern.findall(text)]


def each_word(patterns: list[re.Pattern[str]], text: str) -> Iterator[str]:
    """Yield what `all_words` returns, for a caller that may need only the first few."""
    return (found[p.groups] for p in patterns for found in p.finditer(text))


@cache
def word_patterns() -> list[re.Pattern[str]]:
    """Return the patterns that find words. Stored vocabularies rely on them, so never edit them."""
    letter = rf"[^\W{_UNSPACED}]"
    sign = f"[{_KANA}{_HAN}]"
    unspaced = f"[{_UNSPACED_LETTERS}]"
    patterns = [
        # A run of letters. The optional ending keeps C, C++ and C# apart.
        rf"{letter}+(?:[{_marks()}]+{letter}*)*(?:[+#]+(?![\w+#]))?",
        # Scripts without spaces get overlapping character n-grams of about a word's length.
        sign,
        f"(?=({sign}{{2}}))",
        f"(?=([{_KANA}]{{3}}))",
        f"(?<!{unspaced}){unspaced}{{1,2}}(?!{unspaced})",
        f"(?=({unspaced}{{3}}))",
        f"(?=({unspaced}{{4}}))",
    ]
    return [re.compile(pattern) for pattern in patterns]


def _marks() -> str:
    """Return the vowel signs, accents and joiners, which Python does not count as letters."""
    # Unicode's basic plane has those of all common scripts, and `re` matches it by table lookup.
    marks = (sign for sign in map(chr, range(0xFE00)) if unicodedata.category(sign)[0] == "M")
    return "".join(marks) + "\u200c\u200d"
