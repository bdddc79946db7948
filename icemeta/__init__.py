"""An Apache Iceberg metadata engine in pure Python."""
