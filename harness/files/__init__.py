"""Reading the files that users bring: YAML, JSON, tables, values and Python."""
