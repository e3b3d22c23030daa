"""The one reader of tables: CSV and its relatives, or Parquet, gzipped or not."""

from tracker.tables.table import Table, read_table

__all__ = ["Table", "read_table"]
