"""Parquet data and delete files: describing, writing and reading them.

Most modules here load pyarrow, so each is imported by its full name: `footers`, `writer`, `deletes`, `reader` and
`conform`.
"""
