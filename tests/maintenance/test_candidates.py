import pytest

from icemeta.maintenance.candidates import Candidates


def is_struck(candidate, used):
    candidates = Candidates()
    candidates.add(candidate, None)
    candidates.strike([used])
    return candidate not in candidates


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("/t/x", "file:/t/x"),
        ("/t/x", "file:///t/x"),
        ("/t/x", "file://localhost/t/x"),
        ("/t/x", "file://host/t/x"),
        ("/t/x", "/t/a/..//./x"),
        ("s3://b/t/x", "s3a://b/t/x"),
        ("s3://b/t/x", "S3://B/t//x"),
        ("hdfs://name-node/t/x", "hdfs:/t/x"),
        ("hdfs://name-node/t/x", "/t/x"),
    ],
)
def test_every_spelling_of_a_used_file_spares_it(one, other):
    assert is_struck(one, other) and is_struck(other, one)


def test_path_that_its_writer_escaped_spares_the_file():
    assert is_struck("/my t/a b", "file:///my%20t/a%20b")


def test_relative_path_spares_a_file_under_any_working_folder():
    assert is_struck("/elsewhere/t/data/x", "t/data/x")
    assert is_struck("/elsewhere/t/data/x", "../t/data/x")
    assert not is_struck("/elsewhere/u/data/x", "t/data/x")


@pytest.mark.parametrize("used", ["/t/a/y", "/t/b/x", "/t/a/x/x", "/t/a/x.crc", "s3://t/a/x"])
def test_another_file_spares_nothing(used):
    assert not is_struck("/t/a/x", used)


def test_links_spare_what_they_lead_to(tmp_path):
    (tmp_path / "data").mkdir()
    file = tmp_path / "data" / "x"
    file.touch()
    (tmp_path / "folder").symlink_to("data")
    (tmp_path / "first").symlink_to("second")
    (tmp_path / "second").symlink_to("folder/x")
    (tmp_path / "loop").symlink_to("loop")
    assert is_struck(str(file), str(tmp_path / "folder" / "x"))
    assert is_struck(str(file), str(tmp_path / "first"))
    assert not is_struck(str(file), str(tmp_path / "loop"))


def test_link_is_followed_among_many_files_and_when_made_later(tmp_path):
    candidates = Candidates()
    for name in ("early", "late", "unused"):
        (tmp_path / name).touch()
        candidates.add(str(tmp_path / name), None)
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "250").symlink_to("../early")
    candidates.strike(f"{tmp_path}/links/{number}" for number in range(300))
    (tmp_path / "links" / "300").symlink_to("../late")
    candidates.forget_links()
    candidates.strike([f"file:{tmp_path}/links/300"])
    assert list(dict(candidates.items())) == [str(tmp_path / "unused")]
