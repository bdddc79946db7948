"""Tables that other programs wrote keep their entries through an append and a rewrite."""

import gzip
import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

from icemeta import DataFile
from tests.support.tables import all_entries, memory_catalog


def live(table):
    """Row ids are compared apart, as the first commit after an upgrade hands them out."""
    entries = [entry for entry in all_entries(table) if entry.is_live]
    facts = Counter(repr(replace(e, status=None, data_file=replace(e.data_file, first_row_id=None))) for e in entries)
    return facts, {(e.data_file.file_path, e.data_file.first_row_id) for e in entries if e.data_file.first_row_id}


def test_entries_survive_an_append_and_a_rewrite(corpus):
    catalog, rewritten = memory_catalog(warehouse=corpus / "warehouse"), 0
    expected = json.loads(Path("expected.json").read_text())
    for number, (path, files) in enumerate(expected.items()):
        # The copy's own folder takes all new files, wherever the original says that it lives.
        document = json.loads(table_json(path))
        document["location"] = str(corpus / "warehouse" / str(number))
        copy = Path(document["location"], "metadata", "00001-copy.metadata.json")
        copy.parent.mkdir(parents=True)
        copy.write_text(json.dumps(document))
        table = catalog.register_table(f"db.t{number}", copy)
        facts, row_ids = live(table)
        assert facts.total() == len(files), path
        partition = (None,) * len(table.spec().fields)
        for name in "ab":
            table.append_files([DataFile(file_path=name, record_count=1, file_size_in_bytes=1, partition=partition)])
        appended, _ = live(table)
        assert (facts <= appended, appended.total()) == (True, len(files) + 2), path
        rewritten += table.rewrite_manifests(delete_manifests=True).entries_processed
        after, ids_after = live(table)
        assert (after, row_ids <= ids_after) == (appended, True), path
    assert rewritten > 2 * len(expected)


def table_json(path):
    data = Path(path).read_bytes()
    return gzip.decompress(data) if ".gz" in path else data
