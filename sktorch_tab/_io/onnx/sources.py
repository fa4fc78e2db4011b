"""The raw input columns of an ONNX graph, and a pipeline's transformers applied to them.

ONNX cannot replace substrings or change case without a locale, so text is not transformed in the
graph. Instead, the export lists every spelling that matters, runs the real transformers and the
column's encoder on that list in Python, and stores the results in a table. The graph only finds
each row's position in the list.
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
from sktorch_tab._utils.onnx import Graph, Term, Values
from sktorch_tab.preprocessing import ColorNormalizer, Log10Scaler, RareLevelLumper
from sktorch_tab.preprocessing._color_normalizer import SEPARATORS
from sktorch_tab.preprocessing._pandas_frame import PandasFrame

# Matching splits every row into as many words as the longest category has. To keep that cheap, up
# to `MAX_PATTERNS` categories of more than `MAX_WORDS` words get a regular expression each instead.
MAX_WORDS = 16
MAX_PATTERNS = 64
# Stands for any text that is not in the list of spellings.
_UNSEEN = "\x03unseen"
# Undecodable bytes leave lone surrogates in a string. ONNX holds UTF-8, which cannot encode them.
_SURROGATE = re.compile("[\ud800-\udfff]")
# The sequences of transformers that a branch of the ColumnTransformer may have.
_BRANCHES: tuple[list[type], ...] = (
    [],
    [Log10Scaler],
    [ColorNormalizer],
    [RareLevelLumper],
    [ColorNormalizer, RareLevelLumper],
)
# The word with which short texts are padded.
_END = "\x02"
_SEPARATOR = "[" + "".join(rf"\x{{{ord(mark):x}}}" for mark in SEPARATORS) + "]"


def letter_cases(categories: list[str]) -> list[str]:
    """Return the categories in the usual letter cases, since ONNX changes case only by locale."""
    cases = (str.lower, str.upper, str.title, str.capitalize)
    return [case(category) for category in categories for case in cases]


def numbers_among(categories: list[str]) -> list[float]:
    """Return the numbers that may stand for one of `categories`, in any width of float."""
    numbers = {float(number) for number in map(number_in, categories) if number is not None}
    with np.errstate(over="ignore"):
        short = {float(str(width(n))) for n in numbers for width in (np.float32, np.float16)}
    found = numbers.union(short, *map(narrowed, numbers))
    return sorted(number + 0.0 for number in found if re.fullmatch(NUMBER, repr(number)))


def match_numbers(graph: Graph, column: str, numbers: list[float]) -> str:
    """Return the position in `numbers` of the number that each text spells, or `len(numbers)`."""
    values = graph("Unsqueeze", column, [1])
    is_number = graph("RegexFullMatch", values, pattern=f" *{NUMBER} *")
    spelled = graph.cast(graph("Where", is_number, values, text("0")), np.float64)
    # The look-up compares bits, and adding zero turns -0.0 into 0.0.
    spelled = graph("Add", spelled, 0.0)
    found = graph.look_up(spelled, np.array(numbers), range(len(numbers)), len(numbers))
    return str(graph("Where", is_number, found, [len(numbers)]))


def match_categories(graph: Graph, column: str, categories: list[str]) -> str:
    """Return each value's position in `categories`, or their number. Extra spaces are ignored."""
    lengths = [category.count(" ") + 1 for category in categories]
    limit = max([MAX_WORDS, *sorted(lengths)[:-MAX_PATTERNS]])
    short = {index: categories[index] for index, length in enumerate(lengths) if length <= limit}
    found = _match_words(graph, column, short, len(categories))
    for index in sorted(set(range(len(categories))) - short.keys()):
        pattern = " +".join(map(re.escape, categories[index].split(" ")))
        is_it = graph("RegexFullMatch", graph("Unsqueeze", column, [1]), pattern=f" *{pattern} *")
        found = graph("Where", is_it, [index], found)
    return found


def _match_words(graph: Graph, column: str, categories: dict[int, str], default: int) -> str:
    """Match texts after collapsing their spaces, by splitting them into words and rejoining those.

    Each text is padded or cut to one word more than the longest category has.
    """
    n_words = max(category.count(" ") for category in categories.values()) + 2
    padding = f" {_END}" * n_words
    # Without `maxsplit`, every row would get as many words as the longest value of its batch.
    padded = graph("StringConcat", column, text(padding))
    words = graph("StringSplit", padded, maxsplit=n_words, n_outputs=2)[0]
    spaced = graph("StringConcat", graph("Gather", words, np.arange(n_words), axis=1), text(" "))
    joined, *rest = graph("Split", spaced, axis=1, num_outputs=n_words, n_outputs=n_words)
    for word in rest:
        joined = graph("StringConcat", joined, word)
    keys = [
        " ".join((category + padding).strip(" ").split(" ")[:n_words]) + " "
        for category in categories.values()
    ]
    return graph.look_up(joined, text(*keys), list(categories), default)


def match_colors(graph: Graph, column: str, colors: list[str]) -> str:
    """Return the position in `colors` of each value's normal spelling, or `len(colors)`."""
    values = graph("Unsqueeze", column, [1])
    found = np.array([len(colors)])
    for position, color in enumerate(colors):
        pattern = f"(?i){_SEPARATOR}*{_spellings(color)}{_SEPARATOR}*"
        found = graph("Where", graph("RegexFullMatch", values, pattern=pattern), [position], found)
    return str(found)


def _spellings(color: str) -> str:
    """Return a pattern for what folds to `color`. (?i) covers only one-to-one folds."""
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


@dataclass
class RawSource:
    """The raw column behind one of a model's columns, and the transformers on the way."""

    name: str
    place: int = 0  # The column's position in the input of those transformers.
    steps: list[Any] = field(default_factory=list)

    def declare(self, graph: Graph, form: str) -> None:
        """Add the column's input. Colours and lumped categories always come as text."""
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
        values: Values = Term(graph, self.name)[:, None]
        if scaler := self._step(Log10Scaler):
            floor = scaler.floor_[self.place]
            knee = 10 ** (floor + 1)
            values = np.where(values < knee, values / knee + floor, np.log(values) / np.log(10))
        return values.name

    def matched(
        self, graph: Graph, texts: list[str], read: Callable[[pd.Series], np.ndarray]
    ) -> str:
        """Return the result of the transformers and `read` for each row, through a table."""
        if self._step(Log10Scaler):
            raise ValueError(
                f"Column {self.name!r} has logarithms as categories, which ONNX cannot match."
            )
        lumper = self._step(RareLevelLumper)
        normalizer = self._step(ColorNormalizer)
        kept = lumper.levels_[self.place] if lumper else texts
        if any(map(_SURROGATE.search, kept)):
            raise ValueError(f"Column {self.name!r} has categories that are not valid Unicode.")
        numbers = [] if normalizer else numbers_among(kept)
        kept = [*kept, *(f"{category}.0" for category in kept if is_whole(category))]
        booleans = ["true", "false"] if {0, 1} & set(numbers) else []
        others = normalizer.synonyms_ if normalizer else letter_cases([*kept, *booleans])
        known = list(dict.fromkeys([MISSING, *kept, *others]))
        # Leading zeros give a text that parses as the number but equals no category.
        spelled = [f"{'-' * (number < 0)}{'0' * 32}{abs(number)!r}" for number in numbers]
        values = pd.Series([*known, *spelled, _UNSEEN], name=self.name)
        for step in self.steps:
            frame = pd.DataFrame(dict.fromkeys(step.feature_names_in_, values))
            values = pd.DataFrame(step.transform(frame)).iloc[:, self.place]
        results = read(values)
        found = (match_colors if normalizer else match_categories)(graph, self.name, known)
        if numbers:
            by_number = graph("Add", match_numbers(graph, self.name, numbers), len(known))
            found = graph("Where", graph("Less", found, len(known)), found, by_number)
        table = results.astype(np.int64) if results.dtype.kind == "i" else results
        return graph("Gather", table, found)

    def _step(self, kind: type) -> Any:
        return next((step for step in self.steps if isinstance(step, kind)), None)


def raw_sources(model: Any, steps: list[Any]) -> list[RawSource]:
    """Return the source of each column that `model` gets from `steps`."""
    steps = [step for step in steps if not isinstance(step, PandasFrame)]
    if not steps:
        default = [f"x{position}" for position in range(model.n_features_in_)]
        return [RawSource(name) for name in getattr(model, "feature_names_in_", default)]
    preprocess, *others = steps
    if type(preprocess) is not ColumnTransformer:
        raise cannot_express(preprocess)
    if others or preprocess.transformer_weights:
        raise cannot_express(others[-1] if others else preprocess)
    sources = []
    for name, branch, _ in preprocess.transformers_:
        given = dict(pair[:2] for pair in preprocess.transformers).get(name, preprocess.remainder)
        if given == "drop" or not hasattr(branch, "feature_names_in_"):
            continue
        chain = [] if given == "passthrough" else flat_steps(branch)
        if [type(step) for step in chain] not in _BRANCHES:
            raise cannot_express(branch)
        sources += [
            RawSource(column, index, chain) for index, column in enumerate(branch.feature_names_in_)
        ]
    if not len(sources) == len({source.name for source in sources}) == model.n_features_in_:
        raise cannot_express(preprocess)
    return sources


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
