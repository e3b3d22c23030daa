"""The one reader of tables: CSV and its relatives, or Parquet, gzipped or not."""

from tracker.tables.conversion import for_model
from tracker.tables.joining import join_tables, read_tables
from tracker.tables.reading import read_table
from tracker.tables.table import DataTable, column_names

__all__ = ["DataTable", "column_names", "for_model", "join_tables", "read_table", "read_tables"]
