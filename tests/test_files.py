import pytest

from gdpar import GdparInputError
from gdpar.files import atomic_write


def test_an_interrupted_write_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "my models é.npz"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_link_and_the_permissions_survive(tmp_path):
    path, link = tmp_path / "file", tmp_path / "link"
    path.write_bytes(b"old")
    path.chmod(0o640)
    link.symlink_to(path)
    with atomic_write(str(link)) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert path.read_bytes() == b"new"
    assert path.stat().st_mode & 0o777 == 0o640


def test_unusable_paths_are_named(tmp_path):
    for path in (tmp_path, tmp_path / "absent" / "file", 3):
        with pytest.raises(GdparInputError, match=r"Cannot write|file name"), atomic_write(path):
            pass
    assert not list(tmp_path.iterdir())
