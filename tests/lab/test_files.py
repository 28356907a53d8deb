"""A full disk, and a cache that one has damaged."""

import errno
import os
import subprocess
from pathlib import Path

import pytest

from wiresum_lab.files import write_file
from wiresum_softswitch.compiler.cache import CompileError, compile_once


def test_a_file_is_replaced_through_its_link(tmp_path):
    (link := tmp_path / "link").symlink_to("file")
    for text in ("a long text", "short", "longer than either"):
        write_file(link, text)
        assert (tmp_path / "file").read_text() == text


def test_a_full_device_is_named():
    with pytest.raises(OSError, match=r"No space left on device: '/dev/full'"):
        write_file(Path("/dev/full"), "text")


def test_a_full_disk_leaves_things_as_they_were(tmp_path, monkeypatch):
    def fill_halfway(descriptor, offset, size):
        os.ftruncate(descriptor, offset + size // 2)
        raise OSError(errno.ENOSPC, "full")

    (old := tmp_path / "old").write_text("measured")
    monkeypatch.setattr(os, "posix_fallocate", fill_halfway)
    for path in (old, tmp_path / "new"):
        with pytest.raises(OSError, match=path.name):
            write_file(path, "x" * 100)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "measured"}


def test_a_damaged_program_is_compiled_again_and_a_whole_one_is_not(tmp_path):
    def program():
        return compile_once(tmp_path / "seven", [], "int main() { return 7; }")

    first = program().stat()
    assert program().stat().st_mtime_ns == first.st_mtime_ns
    os.truncate(program(), first.st_size // 2)
    assert subprocess.run([program()], check=False).returncode == 7


def test_a_compiler_on_a_full_disk_gives_one_line(tmp_path, monkeypatch):
    complaint = "echo ld: final link failed: No space left on device; echo collect2: error"
    monkeypatch.setenv("CXX", f"sh -c '({complaint}) >&2; exit 1'")
    with pytest.raises(CompileError, match=r"\Acannot compile \S+/x\.so: .*No space left.*\Z"):
        compile_once(tmp_path / "x.so", [])
