"""Avro object container files, from blocks down to vectors of records. Nothing here knows about Iceberg."""
