"""One file for each kind of column. A raw column gets the first kind below that recognises it."""

from sktorch_tab._tabular.columns.categories import CategoricalColumn
from sktorch_tab._tabular.columns.column import register_kinds
from sktorch_tab._tabular.columns.durations import DurationColumn
from sktorch_tab._tabular.columns.identifiers import IdentifierColumn
from sktorch_tab._tabular.columns.numbers import NumberColumn
from sktorch_tab._tabular.columns.text import TextColumn
from sktorch_tab._tabular.columns.times import TimeColumn

register_kinds(
    IdentifierColumn, DurationColumn, TimeColumn, NumberColumn, TextColumn, CategoricalColumn
)
