"""Matching text in ONNX, which has no string replacement, exactly as Python matches it."""

import re
from functools import cache

import numpy as np

from sktorch_tab._export.graph import text
from sktorch_tab._frames.level_index import NUMBER, narrowed, number_in
from sktorch_tab._graph import Graph
from sktorch_tab.preprocessing._color_normalizer import SEPARATORS

# Every row is split into as many words as the longest level has, so a few that are longer than
# this are matched by a pattern each instead.
USUAL_WORDS, MAX_PATTERNS = 16, 64
_END = "\x02"
_SEPARATOR = "[" + "".join(rf"\x{{{ord(mark):x}}}" for mark in SEPARATORS) + "]"


def letter_cases(levels: list[str]) -> list[str]:
    """Return the levels in the usual letter cases, since ONNX changes case only by locale."""
    cases = (str.lower, str.upper, str.title, str.capitalize)
    return [case(level) for level in levels for case in cases]


def numbers_among(levels: list[str]) -> list[float]:
    """Return the numbers that may stand for one of `levels`, in any width of float."""
    numbers = {float(number) for level in levels if (number := number_in(level)) is not None}
    with np.errstate(over="ignore"):
        short = {float(str(width(n))) for n in numbers for width in (np.float32, np.float16)}
    found = numbers.union(short, *map(narrowed, numbers))
    return sorted(number + 0.0 for number in found if re.fullmatch(NUMBER, repr(number)))


def match_numbers(graph: Graph, column: str, numbers: list[float]) -> str:
    """Return the position in `numbers` of the number that each text spells, or `len(numbers)`."""
    values = graph("Unsqueeze", column, [1])
    is_number = graph("RegexFullMatch", values, pattern=f" *{NUMBER} *")
    spelled = graph.cast(graph("Where", is_number, values, text("0")), np.float64)
    # Adding zero gives -0.0 the bits of 0.0.
    spelled = graph("Add", spelled, 0.0)
    found = graph.look_up(spelled, np.array(numbers), range(len(numbers)), len(numbers))
    return str(graph("Where", is_number, found, [len(numbers)]))


def match_levels(graph: Graph, column: str, levels: list[str]) -> str:
    """Return each value's position in `levels`, or `len(levels)`, whatever spaces it has."""
    lengths = [level.count(" ") + 1 for level in levels]
    limit = max([USUAL_WORDS, *sorted(lengths)[:-MAX_PATTERNS]])
    short = {place: level for place, level in enumerate(levels) if lengths[place] <= limit}
    found = _match_words(graph, column, short, len(levels))
    for place in sorted(set(range(len(levels))) - short.keys()):
        pattern = " +".join(map(re.escape, levels[place].split(" ")))
        is_it = graph("RegexFullMatch", graph("Unsqueeze", column, [1]), pattern=f" *{pattern} *")
        found = graph("Where", is_it, [place], found)
    return found


def _match_words(graph: Graph, column: str, levels: dict[int, str], default: int) -> str:
    """The words are split apart and joined again, as many as the longest level has and one more."""
    n_words = max(level.count(" ") for level in levels.values()) + 2
    padding = f" {_END}" * n_words
    # Without `maxsplit`, every row would get as many words as the longest value of its batch.
    padded = graph("StringConcat", column, text(padding))
    words = graph("StringSplit", padded, maxsplit=n_words, n_outputs=2)[0]
    spaced = graph("StringConcat", graph("Gather", words, np.arange(n_words), axis=1), text(" "))
    joined, *rest = graph("Split", spaced, axis=1, num_outputs=n_words, n_outputs=n_words)
    for word in rest:
        joined = graph("StringConcat", joined, word)
    keys = [
        " ".join((level + padding).strip(" ").split(" ")[:n_words]) + " "
        for level in levels.values()
    ]
    return graph.look_up(joined, text(*keys), list(levels), default)


def match_colors(graph: Graph, column: str, colors: list[str]) -> str:
    """Return the position in `colors` of each value's normal spelling, or `len(colors)`."""
    values = graph("Unsqueeze", column, [1])
    found = np.array([len(colors)])
    for position, color in enumerate(colors):
        pattern = f"(?i){_SEPARATOR}*{_spellings(color)}{_SEPARATOR}*"
        found = graph("Where", graph("RegexFullMatch", values, pattern=pattern), [position], found)
    return str(found)


def _spellings(color: str) -> str:
    """Return a pattern for what folds to `color`. The flag (?i) covers single letters only."""
    if not color:
        return ""
    first = f"{_SEPARATOR}+" if color[0] == "_" else rf"\x{{{ord(color[0]):x}}}"
    options = [first + _spellings(color[1:])] + [
        re.escape(letter) + _spellings(color.removeprefix(folded))
        for letter, folded in _long_folds().items()
        if color.startswith(folded)
    ]
    return options[0] if len(options) == 1 else f"(?:{'|'.join(options)})"


@cache
def _long_folds() -> dict[str, str]:
    """Return the letters, such as the German sharp s, that fold to several."""
    letters = map(chr, range(0x2000))
    return {letter: letter.casefold() for letter in letters if len(letter.casefold()) > 1}
