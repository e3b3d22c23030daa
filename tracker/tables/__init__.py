"""The one reader of tables: CSV and its relatives, or Parquet, gzipped or not."""

from tracker.tables.table import DataTable, column_names, read_table

__all__ = ["DataTable", "column_names", "read_table"]
