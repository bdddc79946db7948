"""Everything that fixes how a table's manifests of one spec and content are written."""

from dataclasses import dataclass
from functools import cached_property

import orjson

from icemeta.errors import InvalidArgument, Unsupported
from icemeta.manifests.avro_schemas import entry_schema_json
from icemeta.manifests.entries import ManifestContent
from icemeta.spec import FORMAT_VERSIONS, PartitionSpec, Schema, StructType, TableMetadata
from icemeta.spec import properties as props

_AVRO_CODECS = {
    "gzip": "deflate",
    "zstd": "zstandard",
    "snappy": "snappy",
    "uncompressed": "null",
    "deflate": "deflate",
    "zstandard": "zstandard",
    "none": "null",
    "null": "null",
}


@dataclass(frozen=True, kw_only=True)
class ManifestLayout:
    """`codec` is Avro's name for it. `partition_type` has today's types, whatever an older manifest holds."""

    format_version: int
    schema: Schema
    spec: PartitionSpec
    partition_type: StructType
    content: ManifestContent = ManifestContent.DATA
    codec: str = "deflate"
    level: int | None = None

    def __post_init__(self) -> None:
        if self.format_version not in FORMAT_VERSIONS:
            raise Unsupported(f"Manifests of format version {self.format_version} are not supported")
        if self.format_version == 1 and self.content != ManifestContent.DATA:
            raise InvalidArgument("Delete files need format version 2 or later, and the table has version 1")

    def __hash__(self) -> int:
        return hash((self.avro_schema_json, self.spec.spec_id, self.content, self.codec))

    @classmethod
    def for_table(
        cls, metadata: TableMetadata, spec_id: int | None = None, content: ManifestContent = ManifestContent.DATA
    ) -> "ManifestLayout":
        spec_id = metadata.default_spec_id if spec_id is None else spec_id
        spec = next((spec for spec in metadata.partition_specs if spec.spec_id == spec_id), None)
        if spec is None:
            raise InvalidArgument(f"The table has no partition spec {spec_id}")
        codec = metadata.properties.get(props.MANIFEST_COMPRESSION, props.MANIFEST_COMPRESSION_DEFAULT).lower()
        has_level = props.MANIFEST_COMPRESSION_LEVEL in metadata.properties
        return cls(
            format_version=metadata.format_version,
            # Some readers bind the header's spec to its schema, which must then have all the spec's sources.
            schema=metadata.newest_schema_with([field.source_id for field in spec.fields]) or metadata.schema(),
            spec=spec,
            partition_type=metadata.partition_type(spec_id),
            content=ManifestContent(content),
            # A codec that we lack is refused when something is compressed with it: the table must still read.
            codec=_AVRO_CODECS.get(codec, codec),
            level=props.int_property(metadata.properties, props.MANIFEST_COMPRESSION_LEVEL, 0) if has_level else None,
        )

    @cached_property
    def avro_schema_json(self) -> bytes:
        return entry_schema_json(self.format_version, self.partition_type)

    @property
    def header(self) -> dict[str, bytes]:
        """The Avro file's metadata, apart from Avro's own keys (spec: Manifests)."""
        return dict(self._header)

    @cached_property
    def _header(self) -> dict[str, bytes]:
        header = {
            "schema": orjson.dumps(self.schema.to_json()),
            "schema-id": b"%d" % self.schema.schema_id,
            "partition-spec": orjson.dumps(self.spec.to_json()["fields"]),
            "partition-spec-id": b"%d" % self.spec.spec_id,
            "format-version": b"%d" % self.format_version,
        }
        if self.format_version > 1:
            header["content"] = self.content.name.lower().encode()
        return header
