"""Matching text in ONNX, which has no string replacement, exactly as Python matches it.

The raw columns behind a model's own, and a pipeline's transformers between, as ONNX nodes.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from sktorch_tab._io.onnx.graph import INNER, text
from sktorch_tab._utils.categories import MISSING, NUMBER, is_whole, narrowed, number_in
from sktorch_tab._utils.onnx import Graph
from sktorch_tab.preprocessing import ColorNormalizer, Log10Scaler, RareLevelLumper
from sktorch_tab.preprocessing._color_normalizer import SEPARATORS
from sktorch_tab.preprocessing._pandas_frame import PandasFrame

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


_UNSEEN = "\x03unseen"
# What undecodable bytes leave in a string. ONNX holds UTF-8, which has no place for them.
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass
class RawSource:
    """The raw column behind one of a model's columns, and the transformers on the way."""

    name: str
    place: int = 0  # Among the columns of its transformers.
    steps: list[Any] = field(default_factory=list)

    def declare(self, graph: Graph, form: str) -> None:
        """Add the column's input. Colours and lumped levels always come as text."""
        if not self.name or self.name.startswith(INNER) or _SURROGATE.search(self.name):
            raise ValueError(
                f"Column {self.name!r} has a name that an ONNX input cannot have. Rename it or "
                "drop it, and fit again."
            )
        form = "text" if self._step(ColorNormalizer) or self._step(RareLevelLumper) else form
        graph.input(self.name, form, object if form == "text" else np.float64)

    def numbers(self, graph: Graph, read: Callable[[pd.Series], np.ndarray]) -> str:
        """Return the column as float64 of shape (rows, 1)."""
        if self._step(RareLevelLumper):
            return self.matched(graph, [], read)
        if self._step(ColorNormalizer):
            raise ValueError(
                f"Column {self.name!r} holds numbers that a float64 input cannot carry."
            )
        values = graph("Unsqueeze", self.name, [1])
        if not (scaler := self._step(Log10Scaler)):
            return values
        floor = scaler.floor_[self.place]
        knee = 10 ** (floor + 1)
        low, logs = graph("Add", graph("Div", values, knee), floor), graph("Log", values)
        return graph("Where", graph("Less", values, knee), low, graph("Div", logs, np.log(10)))

    def matched(
        self, graph: Graph, texts: list[str], read: Callable[[pd.Series], np.ndarray]
    ) -> str:
        """Match the few texts that matter, and take for each what Python makes of it."""
        if self._step(Log10Scaler):
            raise ValueError(
                f"Column {self.name!r} has logarithms as levels, which ONNX cannot match."
            )
        lumper, normalizer = self._step(RareLevelLumper), self._step(ColorNormalizer)
        kept = lumper.levels_[self.place] if lumper else texts
        if any(map(_SURROGATE.search, kept)):
            raise ValueError(f"Column {self.name!r} has levels that are not valid Unicode.")
        numbers = [] if normalizer else numbers_among(kept)
        kept = [*kept, *(f"{level}.0" for level in kept if is_whole(level))]
        booleans = ["true", "false"] if {0, 1} & set(numbers) else []
        others = normalizer.synonyms_ if normalizer else letter_cases([*kept, *booleans])
        known = list(dict.fromkeys([MISSING, *kept, *others]))
        # Zeros in front make a spelling of the number that is no level itself.
        spelled = [f"{'-' * (number < 0)}{'0' * 32}{abs(number)!r}" for number in numbers]
        values = pd.Series([*known, *spelled, _UNSEEN], name=self.name)
        for step in self.steps:
            frame = pd.DataFrame(dict.fromkeys(step.feature_names_in_, values))
            values = pd.DataFrame(step.transform(frame)).iloc[:, self.place]
        results = read(values)
        found = (match_colors if normalizer else match_levels)(graph, self.name, known)
        if numbers:
            by_number = graph("Add", match_numbers(graph, self.name, numbers), len(known))
            found = graph("Where", graph("Less", found, len(known)), found, by_number)
        return graph(
            "Gather", results.astype(np.int64) if results.dtype.kind == "i" else results, found
        )

    def _step(self, kind: type) -> Any:
        return next((step for step in self.steps if isinstance(step, kind)), None)


def raw_sources(model: Any, steps: list[Any]) -> list[RawSource]:
    """Return the source of each column that `model` gets from `steps`."""
    steps = [step for step in steps if not isinstance(step, PandasFrame)]
    if not steps:
        default = [f"x{position}" for position in range(model.n_features_in_)]
        return [RawSource(name) for name in getattr(model, "feature_names_in_", default)]
    preprocess, *others = steps
    if others or type(preprocess) is not ColumnTransformer or preprocess.transformer_weights:
        raise cannot_express(
            others[-1] if type(preprocess) is ColumnTransformer and others else preprocess
        )
    feeds = []
    for name, branch, _ in preprocess.transformers_:
        given = dict(pair[:2] for pair in preprocess.transformers).get(name, preprocess.remainder)
        if given == "drop" or not hasattr(branch, "feature_names_in_"):
            continue
        chain = [] if given == "passthrough" else flat_steps(branch)
        allowed = [
            [],
            [Log10Scaler],
            [ColorNormalizer],
            [RareLevelLumper],
            [ColorNormalizer, RareLevelLumper],
        ]
        if [type(step) for step in chain] not in allowed:
            raise cannot_express(branch)
        feeds += [
            RawSource(column, place, chain) for place, column in enumerate(branch.feature_names_in_)
        ]
    if (
        len({feed.name for feed in feeds}) != model.n_features_in_
        or len(feeds) != model.n_features_in_
    ):
        raise cannot_express(preprocess)
    return feeds


def flat_steps(model: Any) -> list[Any]:
    """Return the steps of nested pipelines that do something."""
    if isinstance(model, Pipeline):
        return [inner for _, step in model.steps for inner in flat_steps(step)]
    return [] if model is None or model == "passthrough" else [model]


def cannot_express(step: Any) -> ValueError:
    """Return the error for a step that has no exact form in ONNX."""
    return ValueError(
        f"{step!r} cannot be expressed exactly in ONNX. to_onnx takes this package's classifiers "
        "and regressor, alone or in a pipeline from make_tabular_pipeline."
    )
