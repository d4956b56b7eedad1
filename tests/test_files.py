import re
from contextlib import contextmanager

import pytest
from shaped_fits import shaped

import gdpar
from gdpar import GdparInputError
from gdpar._util.files import append, atomic_write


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


@contextmanager
def room_for(size):
    """Writes past ``size`` bytes of a file fail, as on a full disk."""
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


WRITERS = {
    "fit": lambda: shaped("plain").save,
    "snapshot": lambda: gdpar.gdpar_snapshot_fit(shaped("plain")).save,
    "spec": lambda: lambda path: gdpar.amm_save_spec(gdpar.amm_spec(a="~ x"), path),
    "trials": lambda: lambda path: append(path, b"row\n" * 20, ""),
}


@pytest.mark.filterwarnings("ignore::gdpar.errors.GdparDiagnosticWarning")
@pytest.mark.parametrize("writer", WRITERS)
def test_a_write_that_fails_partway_names_the_file_and_keeps_the_old(tmp_path, writer):
    path, write = tmp_path / "kept.npz", WRITERS[writer]()
    path.write_bytes(b"old")
    with pytest.raises(GdparInputError, match=re.escape(repr(str(path)))), room_for(20):
        write(path)
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]
