"""Columns of free text, as bags of words."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer

from sktorch_tab._tabular.columns.categories import CategoricalColumn
from sktorch_tab._tabular.columns.column import Block, Column, EncodingOptions, TokenBlock
from sktorch_tab._tabular.columns.profile import FEW, Profile
from sktorch_tab._tabular.parsing.tokens import (
    all_words,
    count_words,
    each_word,
    tags_in,
    word_patterns,
)
from sktorch_tab._utils.categories import category_key, distinct_values
from sktorch_tab._utils.onnx import Graph, Source

MAX_WORDS = 8192
# A column is free text if its values have this many words on average: the first limit holds if
# it has many distinct values, and the second if it has few, which are more likely categories.
MIN_WORDS = 1.8
MIN_WORDS_IF_FEW = 4


@dataclass(frozen=True, kw_only=True)
class TextColumn(Column):
    """A bag of the words that occur in at least two rows, but not in all.

    A word's weight is `1 + log(count)`, and each row is scaled to unit Euclidean length, as by
    scikit-learn's `TfidfVectorizer(sublinear_tf=True, use_idf=False)`.
    """

    kind = onnx_form = "text"

    words: list[str] = field(default_factory=list)

    @classmethod
    def recognise(cls, profile: Profile) -> list[Column]:
        if not profile.sample:
            return []
        tags = [tags_in(text) for text in profile.sample]
        is_varied = len(profile.present) > min(profile.present.sum() / 2, 10 * FEW)
        # Lists of tags combine a few parts into many values. "Town, County" has as many parts.
        are_combined = len(tags) > max(FEW, 2 * len(set().union(*tags)))
        if is_varied or are_combined:
            is_text = np.mean([sum(map(count_words, own)) for own in tags]) >= MIN_WORDS
        else:
            is_text = np.mean([count_words(text) for text in profile.sample]) >= MIN_WORDS_IF_FEW
        return cls.declared(profile) if is_text else []

    @classmethod
    def declared(cls, profile: Profile) -> list[Column]:
        """Return the encoders of a column of text. Whole texts that repeat are categories too."""
        return [cls(**profile.where), CategoricalColumn(**profile.where)]

    def extract(self, column: pd.Series) -> tuple[np.ndarray, list[str]]:
        positions, values = distinct_values(column)
        return positions % len(values), [category_key(value) for value in values]

    def duplicate_key(self, extracted: tuple[np.ndarray, list[str]]) -> np.ndarray:
        """Only texts that occur once matter here. The categories cover the repeated ones."""
        positions, texts = extracted
        codes = pd.factorize(np.array(texts, object))[0][positions]
        return np.where(np.bincount(codes)[codes] == 1, codes, -1)

    def learn(
        self, extracted: tuple[np.ndarray, list[str]], options: EncodingOptions
    ) -> tuple[Self, Any]:
        positions, texts = extracted
        vectorizer = self._counter(binary=True)
        # The extra text keeps the vectorizer from raising on a column that has no words.
        present = vectorizer.fit_transform([*texts, "_"])
        n_rows = present.T @ np.bincount(positions[options.distinct], minlength=len(texts) + 1)
        kept = np.argsort(-n_rows, kind="stable")[:MAX_WORDS]
        kept = kept[(n_rows[kept] > 1) & (n_rows[kept] < len(options.distinct))]
        return replace(self, words=vectorizer.get_feature_names_out()[kept].tolist()), extracted

    def read(self, column: pd.Series) -> tuple[np.ndarray, list[str]]:
        return self.extract(column)

    def blocks(self) -> list[Block]:
        block = TokenBlock(f"{len(self.words)} words", np.full(len(self.words), self.position))
        return [block] if self.words else []

    def encode(self, values: tuple[np.ndarray, list[str]]) -> list[Any]:
        """Return a sparse matrix of shape (rows, words), each row of length one."""
        positions, texts = values
        counts = self._vectorizer.transform(texts)
        counts.data = 1 + np.log(counts.data)
        # By hand, since the input checks of scikit-learn's `normalize` would dominate for one row.
        rows = np.arange(len(texts)).repeat(np.diff(counts.indptr))
        counts.data /= np.sqrt(np.bincount(rows, counts.data**2))[rows]
        return [counts[positions]]

    def missing_or_unknown(self, values: tuple[np.ndarray, list[str]]) -> np.ndarray:
        """A text is unknown if it has no known word and no digit, since new numbers are normal."""
        positions, texts = values
        patterns = self.patterns()
        is_unknown = [
            self._known.isdisjoint(each_word(patterns, text.lower())) and not _has_digit(text)
            for text in texts
        ]
        return np.array(is_unknown)[positions]

    def patterns(self) -> list[re.Pattern[str]]:
        """Return the patterns that find words."""
        return word_patterns()

    def onnx_read(self, graph: Graph, source: Source) -> str:
        return source.name

    def onnx_encode(self, graph: Graph, values: str) -> list[str]:
        raise ValueError(
            f"Column {self.name!r} is free text, which ONNX cannot encode exactly. Drop it, or "
            "name it in categorical_features."
        )

    @cached_property
    def _vectorizer(self) -> CountVectorizer:
        return self._counter(vocabulary=self.words, dtype=np.float32)

    @cached_property
    def _known(self) -> set[str]:
        return set(self.words)

    def _counter(self, **settings: Any) -> CountVectorizer:
        split = partial(all_words, self.patterns())
        return CountVectorizer(tokenizer=split, token_pattern=None, **settings)


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))
