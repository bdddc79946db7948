"""An executor may run a merge twice, and a worker that it gave up may finish at any time."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.tables import avro_files, data_file, live_entries, new_table, reachable_files


def fragmented():
    table = new_table()
    for number in range(3):
        table.append_files([data_file(f"f{number}")], merge=False)
    return table


def test_run_that_ends_after_the_commit_leaves_the_manifest_alone():
    table, submitted = fragmented(), []

    class Remembering(ThreadPoolExecutor):
        def submit(self, work, task):
            submitted.append((work, task))
            return super().submit(work, task)

    with Remembering() as executor:
        table.rewrite_manifests(executor=executor)
    (manifest,), ((work, task),) = table.manifests(), submitted
    committed = table.storage.read(manifest.manifest_path)
    work(task)
    assert table.storage.read(manifest.manifest_path) == committed


def test_list_has_the_length_of_the_run_that_was_stored(monkeypatch):
    table = fragmented()

    class Repeating(ThreadPoolExecutor):
        def submit(self, work, task):
            # As on a machine whose compression library gives other bytes.
            with monkeypatch.context() as patch:
                patch.setattr("icemeta.manifests.merge.BLOCK_BYTES", 1)
                work(task)
            lengths.append(table.storage.size(task.path))
            return super().submit(work, task)

    lengths = []
    with Repeating() as executor:
        table.rewrite_manifests(executor=executor)
    (manifest,) = table.manifests()
    assert [manifest.manifest_length] == [table.storage.size(manifest.manifest_path)] == lengths
    assert len(live_entries(table)) == 3
    assert avro_files(table) == reachable_files(table)
