"""How text is cut into words, and how many words a value seems to have."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache

_KANA, _HAN = "\u3040-\u30ff", "\u4e00-\u9fff"
_ALL_HAN = f"{_HAN}\u3005\u3400-\u4dbf\U00020000-\U0003ffff"
# Thai, Lao, Burmese and Khmer, which spell their words with letters but put no spaces between.
_UNSPACED_LETTERS = "\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff"
_UNSPACED = _KANA + _ALL_HAN + _UNSPACED_LETTERS
_ROUGH_WORD = re.compile(rf"[{_KANA}{_ALL_HAN}]|[{_UNSPACED_LETTERS}]{{1,5}}|[^\s{_UNSPACED}]+")
# A slash between digits belongs to a date, a fraction or a code.
_TAG_END = re.compile(r"[,|;\u060c\u3001]|(?<!\d)/|/(?!\d)")


def count_words(text: str) -> int:
    """Return roughly how many words `text` has, if it is prose."""
    return len(_ROUGH_WORD.findall(text))


def tags_in(text: str) -> list[str]:
    """Return the parts of `text` between commas, bars, semicolons and slashes."""
    return [tag for part in _TAG_END.split(text) if (tag := part.strip())]


def all_words(splitter: str, text: str) -> list[str]:
    """Return the words of a text in lower case, as the splitter of this name cuts it.

    >>> all_words("scripts", "c++|rust 東京都")
    ['c++', 'rust', '東', '京', '都', '東京', '京都']
    """
    return [word for pattern in _patterns(splitter) for word in pattern.findall(text)]


def each_word(splitter: str, text: str) -> Iterator[str]:
    """Yield what `all_words` returns, for a caller that may need only the first few."""
    return (found[p.groups] for p in _patterns(splitter) for found in p.finditer(text))


@cache
def _patterns(splitter: str) -> list[re.Pattern[str]]:
    """A model stores the name of its splitter, so what a name stands for may never change."""
    if splitter == "letters":
        return [re.compile(rf"[{_KANA}{_HAN}]|[^\W{_KANA}{_HAN}]+")]
    if splitter != "scripts":
        raise ValueError(f"There is no splitter {splitter!r:.60}. Upgrade sktorch-tab.")
    letter, sign, unspaced = rf"[^\W{_UNSPACED}]", f"[{_KANA}{_ALL_HAN}]", f"[{_UNSPACED_LETTERS}]"
    patterns = [
        # The ending keeps C, C++ and C# apart.
        rf"{letter}+(?:[{_marks()}]+{letter}*)*(?:[+#]+(?![\w+#]))?",
        # Where nothing shows the ends of words, overlapping runs of about a word's length serve.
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
    # The basic plane has those of all the common scripts, and a class within it is a fast table.
    marks = (sign for sign in map(chr, range(0xFE00)) if unicodedata.category(sign)[0] == "M")
    return "".join(marks) + "\u200c\u200d"
