import pytest

from icemeta.storage import is_within, join, normalize_location, real_location


@pytest.mark.parametrize(
    ("location", "normal"),
    [
        ("file:/a/b", "/a/b"),
        ("file:///a/b/", "/a/b"),
        ("FILE://localhost/a//b", "/a/b"),
        ("//a/./c/../b", "/a/b"),
        ("/a/b%20c?d", "/a/b%20c?d"),
        ("s3a://b/t/", "s3://b/t"),
        ("S3N://b/db//T", "s3://b/db//T"),
        ("gs://b/t", "gs://b/t"),
    ],
)
def test_spellings_of_one_location_agree(location, normal):
    assert normalize_location(location) == normal


def test_a_relative_path_starts_at_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert normalize_location("a/b") == normalize_location("file://a/b") == f"{tmp_path}/a/b"


@pytest.mark.parametrize(
    ("location", "folder", "within"),
    [
        ("file:/w/t/x", "/w/t/", True),
        ("/w/t", "/w/t", True),
        ("/w/t", "/", True),
        ("s3a://b/t/x", "s3://b/t", True),
        ("/w/t2/x", "/w/t", False),
        ("/w/t/../u/x", "/w/t", False),
        ("s3://b/t/../u/x", "s3://b/t", False),
        ("s3://b/t/..", "s3://b/t", False),
        ("s3://b2/t", "s3://b", False),
        ("gs://b/t/x", "s3://b/t", False),
    ],
)
def test_within_means_below_a_whole_name(location, folder, within):
    assert is_within(location, folder) is within


def test_only_the_real_location_follows_links(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    assert real_location(f"file:{tmp_path}/link/x") == f"{tmp_path}/real/x" != normalize_location(f"{tmp_path}/link/x")


def test_joining_keeps_the_folders_spelling():
    assert join("s3a://b/db//t/", "metadata", "v1") == "s3a://b/db//t/metadata/v1"
