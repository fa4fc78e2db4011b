"""Tables: a file for each kind of column, and the encoder that joins them.

A raw column is offered to the kinds in the order in which they are registered here.
"""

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
