import errno
import os
import stat
import subprocess
import sys

import pytest

from gpuami.files.atomic import atomic_write

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


def write(path, text="new"):
    with atomic_write(path) as file:
        file.write(text)


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "out.txt"
    path.write_text("old")
    return path


def test_text_is_utf8_with_line_ends_as_written(tmp_path):
    write(tmp_path / "a", "é\r\n\n")
    assert (tmp_path / "a").read_bytes() == b"\xc3\xa9\r\n\n"


def test_the_old_file_stands_until_the_block_ends(old):
    with atomic_write(old, "wb") as file:
        file.write(b"new")
        file.flush()
        assert old.read_text() == "old"
    assert old.read_text() == "new"
    assert list(old.parent.iterdir()) == [old]


def test_a_library_may_close_the_file(old):
    with atomic_write(old) as file:
        file.write("new")
        file.close()
    assert old.read_text() == "new"


@pytest.mark.parametrize("error", [KeyboardInterrupt(), ValueError(), OSError(errno.ENOENT, "gone", "input")])
def test_a_failure_leaves_the_old_file_alone(old, error):
    with pytest.raises(type(error)) as raised, atomic_write(old) as file:
        file.write("new")
        raise error
    assert raised.value is error
    assert old.read_text() == "old"
    assert list(old.parent.iterdir()) == [old]


def test_a_full_disk_is_reported_under_the_users_path(old, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space") as at_the_end:
        write(old)
    with pytest.raises(OSError, match="No space") as in_the_block, atomic_write(old):
        full(None)
    assert at_the_end.value.filename == in_the_block.value.filename == str(old)
    assert old.read_text() == "old"
    assert list(old.parent.iterdir()) == [old]


@posix
@pytest.mark.parametrize(
    ("name", "error"),
    [("/no/file", FileNotFoundError), ("", IsADirectoryError), ("/folder/", IsADirectoryError)],
)
def test_a_bad_path_is_named(tmp_path, name, error):
    with pytest.raises(error) as raised:
        write(f"{tmp_path}{name}")
    assert raised.value.filename == f"{tmp_path}{name}"
    assert not list(tmp_path.iterdir())


@posix
def test_permissions_come_from_the_umask_or_the_old_file(old):
    old.chmod(0o604)
    umask = os.umask(0o027)
    try:
        write(old)
        write(old.with_name("n" * 255))
    finally:
        os.umask(umask)
    assert stat.S_IMODE(old.stat().st_mode) == 0o604
    assert stat.S_IMODE(old.with_name("n" * 255).stat().st_mode) == 0o640


def test_a_write_protected_file_is_refused(old, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # modes do not bind root
    with pytest.raises(PermissionError):
        write(old)
    assert old.read_text() == "old"


@posix
@pytest.mark.parametrize("name", ["out.txt", "not yet there"])
def test_a_link_is_followed(old, name):
    link = old.with_name("link")
    link.symlink_to(name)
    write(link)
    assert link.is_symlink()
    assert old.with_name(name).read_text() == "new"


@posix
def test_a_pipe_is_written_through(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write(pipe)
        assert reader.read() == "new"
    assert pipe.is_fifo()


@posix
def test_standard_output_sent_to_a_file_is_appended_to(old):
    code = "from gpuami.files.atomic import *\nwith atomic_write('/dev/stdout') as file: file.write('new')"
    with old.open("a") as log:
        subprocess.run([sys.executable, "-c", code], stdout=log, check=True)
    assert old.read_text() == "oldnew"
