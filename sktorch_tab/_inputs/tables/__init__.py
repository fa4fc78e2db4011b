"""Tables: a file for each kind of column, and the encoder that joins them.

A raw column is offered to the kinds in the order in which they are registered here.
"""

from sktorch_tab._inputs.tables.column import register_kinds
from sktorch_tab._inputs.tables.durations import DurationColumn
from sktorch_tab._inputs.tables.identifiers import IdentifierColumn
from sktorch_tab._inputs.tables.levels import LevelColumn
from sktorch_tab._inputs.tables.numbers import NumberColumn
from sktorch_tab._inputs.tables.text import TextColumn
from sktorch_tab._inputs.tables.times import TimeColumn

register_kinds(IdentifierColumn, DurationColumn, TimeColumn, NumberColumn, TextColumn, LevelColumn)
