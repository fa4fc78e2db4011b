"""Columns of free text."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer

from sktorch_tab._tabular.columns.categories import CategoricalColumn
from sktorch_tab._tabular.columns.column import Block, Column, EncodingOptions, TokenBlock
from sktorch_tab._tabular.columns.profile import FEW, Profile
from sktorch_tab._tabular.parsing.tokens import all_words, count_words, each_word, tags_in
from sktorch_tab._utils.categories import category_key, distinct_values, undecoded_key
from sktorch_tab._utils.onnx import Graph, Source

MAX_WORDS = 8192
# The mean number of words that makes text of values that vary, and of those that are few.
MIN_WORDS, MIN_WORDS_IF_FEW = 1.8, 4


@dataclass(frozen=True, kw_only=True)
class TextColumn(Column):
    """A column read as damped counts of the words that occur in at least two rows."""

    kind = onnx_form = "text"

    splitter: str = "letters"
    words: list[str] = field(default_factory=list)

    @classmethod
    def recognise(cls, profile: Profile) -> list[Column]:
        if not profile.sample:
            return []
        tags = [tags_in(text) for text in profile.sample]
        is_varied = len(profile.written) > min(profile.written.sum() / 2, 10 * FEW)
        # Tags show in making many values of few parts, which a town and its county do not.
        are_combined = len(tags) > max(FEW, 2 * len(set().union(*tags)))
        if is_varied or are_combined:
            is_text = np.mean([sum(map(count_words, own)) for own in tags]) >= MIN_WORDS
        else:
            is_text = np.mean([count_words(text) for text in profile.sample]) >= MIN_WORDS_IF_FEW
        return cls.declared(profile) if is_text else []

    @classmethod
    def declared(cls, profile: Profile) -> list[Column]:
        """Return the readings of a column of text, whose values are levels too if they repeat."""
        return [cls(**profile.where, splitter="scripts"), CategoricalColumn(**profile.where)]

    def survey(self, column: pd.Series) -> tuple[np.ndarray, list[str]]:
        positions, values = distinct_values(column)
        key = undecoded_key if self.splitter == "letters" else category_key
        return positions % len(values), [key(value) for value in values]

    def identity(self, surveyed: tuple[np.ndarray, list[str]]) -> np.ndarray:
        """Texts that repeat are told apart as levels."""
        positions, texts = surveyed
        codes = pd.factorize(np.array(texts, object))[0][positions]
        return np.where(np.bincount(codes)[codes] == 1, codes, -1)

    def learn(
        self, surveyed: tuple[np.ndarray, list[str]], options: EncodingOptions
    ) -> tuple[Self, Any]:
        positions, texts = surveyed
        # The extra word keeps the vectoriser from raising on a column with none.
        vectorizer = self._counter(binary=True)
        present = vectorizer.fit_transform([*texts, "_"])
        n_rows = present.T @ np.bincount(positions[options.distinct], minlength=len(texts) + 1)
        kept = np.argsort(-n_rows, kind="stable")[:MAX_WORDS]
        kept = kept[(n_rows[kept] > 1) & (n_rows[kept] < len(options.distinct))]
        return replace(self, words=vectorizer.get_feature_names_out()[kept].tolist()), surveyed

    def read(self, column: pd.Series) -> tuple[np.ndarray, list[str]]:
        return self.survey(column)

    def blocks(self) -> list[Block]:
        block = TokenBlock(f"{len(self.words)} words", np.full(len(self.words), self.position))
        return [block] if self.words else []

    def encode(self, values: tuple[np.ndarray, list[str]]) -> list[Any]:
        """Return a sparse matrix of shape (rows, words), each row of length one."""
        positions, texts = values
        counts = self._vectorizer.transform(texts)
        counts.data = 1 + np.log(counts.data)
        # scikit-learn's `normalize` checks its input for longer than one row takes to predict.
        rows = np.arange(len(texts)).repeat(np.diff(counts.indptr))
        counts.data /= np.sqrt(np.bincount(rows, counts.data**2))[rows]
        return [counts[positions]]

    def lost(self, values: tuple[np.ndarray, list[str]]) -> np.ndarray:
        """A text with a digit is never lost: "customer 17" is to be followed by new numbers."""
        positions, texts = values
        lacks = self._known.isdisjoint
        is_lost = [lacks(each_word(self.splitter, t.lower())) and not _has_digit(t) for t in texts]
        return np.array(is_lost)[positions]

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
        split = partial(all_words, self.splitter)
        return CountVectorizer(tokenizer=split, token_pattern=None, **settings)


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))
