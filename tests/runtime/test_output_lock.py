"""Two runs never write one output, and the temporary directories of killed runs are removed."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from stormgen.errors import StormGenError
from stormgen.runtime import lock_output, write_directory_atomically, write_file_atomically

# The process blocks either while it writes, or between the two renames that replace the directory.
WRITER_SCRIPT = """
import pathlib, sys
from stormgen.runtime import write_directory_atomically

def block():
    print("blocked", flush=True)
    sys.stdin.read()

rename = pathlib.Path.rename
with write_directory_atomically(sys.argv[1]) as directory:
    (directory / "result.txt").write_text("unfinished")
    if sys.argv[2] == "writing":
        block()
    pathlib.Path.rename = lambda source, target: (rename(source, target), block())
"""


@contextmanager
def run_blocked_writer(out, stage):
    """Run another process that writes `out`, and kill it when the block ends."""
    command = [sys.executable, "-c", WRITER_SCRIPT, out, stage]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "blocked\n"
            yield
        finally:
            process.kill()


def write_result(out, text):
    with write_directory_atomically(out) as directory:
        (directory / "result.txt").write_text(text)


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_running_writer_holds_its_lock_and_killed_writer_leaves_nothing(tmp_path, cli):
    out = tmp_path / "out"
    with run_blocked_writer(out, "writing"):
        with pytest.raises(StormGenError, match="being written by another run"):
            write_result(out, "second")
        exit_code, _, stderr = cli("flood", "absent.nc", "--model", "absent.toml", "-o", out, "--overwrite")
        assert exit_code == 1 and "being written by another run" in stderr
        write_result(tmp_path / "other", "other")
        assert len(list(tmp_path.glob(".partial-*/out/result.txt"))) == 1
    write_result(tmp_path / "other", "other")
    assert list_names(tmp_path) == ["other"]
    write_result(out, "third")


def test_result_is_restored_after_a_kill_between_the_renames(tmp_path):
    out = tmp_path / "out"
    write_result(out, "first")
    with run_blocked_writer(out, "renaming"):
        assert not out.exists()
    with lock_output(out):
        assert (out / "result.txt").read_text() == "first"
    assert list_names(tmp_path) == ["out"]


def test_one_process_cannot_write_an_output_twice_at_once(tmp_path):
    out = tmp_path / "out"
    with lock_output(out), write_directory_atomically(out), ThreadPoolExecutor() as executor:
        with pytest.raises(StormGenError, match="another run"):
            write_result(tmp_path / "x" / ".." / "out", "nested")
        with pytest.raises(StormGenError, match="another run"):
            executor.submit(write_result, out, "thread").result()


def test_failed_run_removes_the_parent_directories_that_it_created(tmp_path):
    with pytest.raises(KeyboardInterrupt), write_file_atomically(tmp_path / "a" / "b" / "out.csv"):
        raise KeyboardInterrupt
    assert list_names(tmp_path) == []


def test_unlocked_directories_of_version_0_3_0_are_removed_after_a_day(tmp_path):
    expired_time = time.time() - 25 * 3600
    for name in (".partial-expired0/a", ".partial-running0/a", ".partial-backup00/a.old", ".partial-notes/a"):
        path = tmp_path / name
        path.parent.mkdir()
        path.touch()
        os.utime(path.parent, (expired_time, expired_time))
        if "running" not in name:
            os.utime(path, (expired_time, expired_time))
    write_result(tmp_path / "out", "result")
    assert list_names(tmp_path) == [".partial-backup00", ".partial-notes", ".partial-running0", "out"]
