"""Columns of free text."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

from sktorch_tab._frames.levels import distinct_values, level_key
from sktorch_tab._graph import Graph, Source
from sktorch_tab._inputs.blocks import Block, TokenBlock
from sktorch_tab._inputs.tables.column import Column, Lesson
from sktorch_tab._inputs.tables.levels import LevelColumn
from sktorch_tab._inputs.tables.profiles import FEW, Profile

MAX_WORDS = 8192
# Chinese and Japanese put no spaces between words, so each character counts as one.
_UNSPACED = "\u3040-\u30ff\u4e00-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
# How text is cut into words, by the name that a model stores. No entry may ever change.
_SPLITTERS = {"letters": rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+"}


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
        n_words = np.mean([len(_WORD.findall(text)) for text in profile.sample])
        is_varied = len(profile.written) > min(profile.written.sum() / 2, 10 * FEW)
        return cls.declared(profile) if n_words >= (1.8 if is_varied else 4) else []

    @classmethod
    def declared(cls, profile: Profile) -> list[Column]:
        """Return the readings of a column of text, whose values are levels too if they repeat."""
        return [cls(**profile.where), LevelColumn(**profile.where)]

    def survey(self, column: pd.Series) -> tuple[np.ndarray, list[str]]:
        positions, values = distinct_values(column)
        return positions % len(values), [level_key(value) for value in values]

    def identity(self, surveyed: tuple[np.ndarray, list[str]]) -> np.ndarray:
        """Texts that repeat are told apart as levels."""
        positions, texts = surveyed
        codes = pd.factorize(np.array(texts, object))[0][positions]
        return np.where(np.bincount(codes)[codes] == 1, codes, -1)

    def learn(self, surveyed: tuple[np.ndarray, list[str]], lesson: Lesson) -> tuple[Self, Any]:
        positions, texts = surveyed
        # The extra word keeps the vectoriser from raising on a column with none.
        vectorizer = CountVectorizer(token_pattern=_SPLITTERS[self.splitter], binary=True)
        present = vectorizer.fit_transform([*texts, "_"])
        n_rows = present.T @ np.bincount(positions[lesson.distinct], minlength=len(texts) + 1)
        kept = np.argsort(-n_rows, kind="stable")[:MAX_WORDS]
        kept = kept[(n_rows[kept] > 1) & (n_rows[kept] < len(lesson.distinct))]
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
        return [normalize(counts, copy=False)[positions]]

    def onnx_read(self, graph: Graph, source: Source) -> str:
        return source.name

    def onnx_encode(self, graph: Graph, values: str) -> list[str]:
        raise ValueError(
            f"Column {self.name!r} is free text, which ONNX cannot encode exactly. Drop it, or "
            "name it in categorical_features."
        )

    @cached_property
    def _vectorizer(self) -> CountVectorizer:
        pattern = _SPLITTERS[self.splitter]
        return CountVectorizer(token_pattern=pattern, vocabulary=self.words, dtype=np.float32)
