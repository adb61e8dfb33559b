"""Table files as people save them, read in bounded memory and never misread in silence."""

from producers.tables.columns import Column, Kind
from producers.tables.names import TableOptions
from producers.tables.order import in_order
from producers.tables.table import Table, read_header, read_table

__all__ = ["Column", "Kind", "Table", "TableOptions", "in_order", "read_header", "read_table"]
