"""Manifest layouts and list rows, for tests that need no table."""

from dataclasses import replace

from icemeta import spec
from icemeta.manifests import ManifestLayout, ManifestSource


def layout_of(*types, version=2, **options):
    schema = spec.Schema(tuple(spec.NestedField(n, f"c{n}", kind) for n, kind in enumerate(types, 1)))
    partition_spec = spec.PartitionSpec.of(schema, *(field.name for field in schema.fields))
    partition_type = partition_spec.partition_type(schema)
    return ManifestLayout(
        format_version=version, schema=schema, spec=partition_spec, partition_type=partition_type, **options
    )


LAYOUT = layout_of(spec.LongType())


def committed(encoded, number, layout=LAYOUT):
    sequence = number if layout.format_version > 1 else 0
    first_row_id = number * 10**7 if layout.format_version > 2 else None
    listed = replace(encoded.listed(f"m{number}.avro", number), sequence_number=sequence, first_row_id=first_row_id)
    return ManifestSource(listed, encoded.data)
