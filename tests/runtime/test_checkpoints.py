"""An interrupted run finds its committed progress, and no other run does."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from stormgen.errors import StormGenError
from stormgen.rainfall.writing.block_encoding import decode_depths, encode_depths
from stormgen.runtime import checkpoints
from stormgen.runtime.checkpoints import open_checkpoint_store
from stormgen.runtime.staged_output import StagedOutput


@pytest.fixture
def checkpoint_path(tmp_path):
    """The checkpoint of the run "key", interrupted with eleven records committed and one not."""
    path = tmp_path / "out.resume"
    with pytest.raises(KeyboardInterrupt), open_checkpoint_store(path, "key") as store:
        for index in range(11):
            store.append_record(bytes([index]))
        store.commit()
        store.append_record(b"uncommitted")
        raise KeyboardInterrupt
    return path


def test_resumed_run_finds_committed_records_in_order_and_deletes_the_file(checkpoint_path):
    with open_checkpoint_store(checkpoint_path, "key") as store:
        assert list(store.iterate_records()) == [bytes([index]) for index in range(11)]
        store.delete_record(3)
        assert store.append_record(b"new") == 11
        assert store.record_count == 11
    assert not checkpoint_path.exists()


def test_different_run_is_refused_and_changes_nothing(checkpoint_path):
    original_content = checkpoint_path.read_bytes()
    with (
        pytest.raises(StormGenError, match="unfinished run"),
        open_checkpoint_store(checkpoint_path, "other"),
    ):
        pass
    assert checkpoint_path.read_bytes() == original_content


def test_concurrent_run_is_refused_and_leaves_the_file(checkpoint_path):
    with open_checkpoint_store(checkpoint_path, "key"):
        with (
            pytest.raises(StormGenError, match="wait for any"),
            open_checkpoint_store(checkpoint_path, "key"),
        ):
            pass
        assert checkpoint_path.exists()


def test_newer_format_is_refused(checkpoint_path):
    with closing(sqlite3.connect(checkpoint_path)) as connection:
        connection.execute(f"PRAGMA user_version = {checkpoints.FORMAT_VERSION + 1}")
    with pytest.raises(StormGenError, match="newer StormGen"), open_checkpoint_store(checkpoint_path, "key"):
        pass
    assert checkpoint_path.exists()


def test_failed_run_without_a_commit_leaves_no_file(tmp_path):
    with pytest.raises(KeyboardInterrupt), open_checkpoint_store(tmp_path / "out.resume", "key") as store:
        store.append_record(b"uncommitted")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_state_replaces_only_its_own_previous_version(tmp_path):
    path = tmp_path / "out.resume"
    with open_checkpoint_store(path, "key", delete_on_success=False) as store:
        store.save_state("ab", [b"other"])
        store.save_state("a", [b"1", b"2", b"3"])
        store.save_state("a", [b"", b"4"])
    with open_checkpoint_store(path, "key") as store:
        assert [store.load_state(name) for name in ("a", "ab", "absent")] == [[b"", b"4"], [b"other"], []]


def test_checkpoint_is_due_after_the_interval_and_never_in_a_temporary_store(tmp_path, monkeypatch):
    with open_checkpoint_store(tmp_path / "out.resume", "key") as store:
        assert not store.is_checkpoint_due(is_final=True)
        store.commit()
        assert store.is_checkpoint_due(is_final=True)
        assert not store.is_checkpoint_due()
        monkeypatch.setattr(checkpoints, "CHECKPOINT_INTERVAL_S", 0)
        assert store.is_checkpoint_due()
    with open_checkpoint_store(None, "key") as store:
        assert not store.is_checkpoint_due()


def test_encoded_depths_round_trip_and_damage_is_reported():
    depths_mm = np.array([[0, 1.5, np.nan], [2, 0, 10]], np.float32)
    content = encode_depths(depths_mm, {"parent": "a\nb"})
    decoded_mm, metadata = decode_depths(content)
    np.testing.assert_array_equal(decoded_mm, depths_mm, strict=True)
    assert metadata == {"parent": "a\nb"}
    with pytest.raises(StormGenError, match="damaged"):
        decode_depths(content[:-6])


def begin_staged_output(out, cache_key="key"):
    pytest.importorskip("fsspec")
    output = StagedOutput(out, cache_key)
    output.begin()
    return output


def test_staged_output_interrupted_at_its_final_rename_loses_no_work(tmp_path, monkeypatch):
    out = tmp_path / "out.zarr"
    original_rename = Path.rename

    def interrupt_final_rename(source, target):
        if target == out.resolve():
            raise KeyboardInterrupt
        return original_rename(source, target)

    output = begin_staged_output(out)
    output.record_finished_job("a job")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", interrupt_final_rename)
        output.finish([(".zgroup", b"{}"), ("rain/0", b"days of work")])
    output = begin_staged_output(out)
    assert list(output.iterate_finished_jobs()) == ["a job"]
    output.finish([])
    assert (out / "rain/0").read_bytes() == b"days of work"
    assert list(tmp_path.iterdir()) == [out]
    assert sorted(path.name for path in out.iterdir()) == [".stormgen", ".zgroup", "rain"]


def test_staged_output_repeats_a_job_whose_record_was_truncated(tmp_path):
    out = tmp_path / "out.zarr"
    output = begin_staged_output(out)
    output.record_finished_job("first")
    (Path(output.location) / ".unfinished/1").write_text('"sec')
    output = begin_staged_output(out)
    assert list(output.iterate_finished_jobs()) == ["first"]
    output.record_finished_job("second")
    assert list(begin_staged_output(out).iterate_finished_jobs()) == ["first", "second"]


def test_staged_output_of_another_run_is_replaced_only_if_it_finished_no_job(tmp_path):
    out = tmp_path / "out.zarr"
    stale_chunk = Path(begin_staged_output(out, "first").location) / "chunk"
    stale_chunk.touch()
    begin_staged_output(out, "second").record_finished_job("a job")
    assert not stale_chunk.exists()
    with pytest.raises(StormGenError, match="unfinished run"):
        begin_staged_output(out, "third")
