"""Matching text in ONNX, which has no string replacement, exactly as Python matches it."""

import re
from functools import cache

import numpy as np

from sktorch_tab._export.graph import text
from sktorch_tab._graph import Graph
from sktorch_tab.preprocessing._color_normalizer import SEPARATORS

_END = "\x02"
_SEPARATOR = "[" + "".join(rf"\x{{{ord(mark):x}}}" for mark in SEPARATORS) + "]"


def match_levels(graph: Graph, column: str, levels: list[str]) -> str:
    """Return each value's position in `levels`, or `len(levels)`, whatever spaces it has.

    The words are split apart and joined again, as many as the longest level has and one more.
    """
    n_words = max(level.count(" ") for level in levels) + 2
    padding = f" {_END}" * n_words
    words = graph("StringSplit", graph("StringConcat", column, text(padding)), n_outputs=2)[0]
    spaced = graph("StringConcat", graph("Gather", words, np.arange(n_words), axis=1), text(" "))
    joined, *rest = graph("Split", spaced, axis=1, num_outputs=n_words, n_outputs=n_words)
    for word in rest:
        joined = graph("StringConcat", joined, word)
    keys = [" ".join((level + padding).strip(" ").split(" ")[:n_words]) + " " for level in levels]
    return graph.look_up(joined, text(*keys), range(len(levels)), len(levels))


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
