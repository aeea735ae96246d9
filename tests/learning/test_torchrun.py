"""Distributed training with two CPU processes under `torchrun`, on the loopback interface."""

import os
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from showers import make_shower_catalog

from stormgen import load_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses the name of Linux's loopback interface")


class DistributedRun(NamedTuple):
    directory: Path
    stdout: str
    leader: dict[str, np.ndarray]
    follower: dict[str, np.ndarray]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("torchrun")
    make_shower_catalog(directory / "catalog")
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        _, port = unused_socket.getsockname()
    launcher = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    process = subprocess.run(
        [sys.executable, *launcher.split(), Path(__file__).with_name("torchrun_worker.py"), directory],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    leader, follower = (dict(np.load(directory / f"{rank}.npz")) for rank in (0, 1))
    return DistributedRun(directory, process.stdout, leader, follower)


@pytest.mark.parametrize("name", ["time_limited", "uninterrupted", "downscaler"])
def test_ranks_finish_with_equal_weights(run, name):
    np.testing.assert_array_equal(run.leader[name], run.follower[name])


def test_ranks_draw_different_examples_and_both_contribute_gradients(run):
    assert len({*run.leader["draws"], *run.follower["draws"]}) == 240
    np.testing.assert_allclose(run.leader["uninterrupted"], [2, 0.5, 120], atol=0.03)


def test_all_ranks_resume_from_the_leaders_checkpoint(run):
    for results in (run.leader, run.follower):
        np.testing.assert_array_equal(results["resumed_draws"], results["draws"][9:])
        np.testing.assert_array_equal(results["resumed"], results["uninterrupted"])


def test_all_ranks_refuse_the_checkpoint_of_another_run(run):
    for results in (run.leader, run.follower):
        assert "unfinished run" in str(results["mismatch_error"])


def test_only_the_leader_validates_writes_and_prints(run):
    assert run.leader["validation_count"] > 0
    assert run.follower["validation_count"] == 0
    names = sorted(
        path.name for path in run.directory.iterdir() if path.suffix in (".resume", ".safetensors")
    )
    assert names == ["0.resume", "downscaler0.safetensors", "model.safetensors"]
    assert run.stdout.count("Wrote") == 1
    assert load_model(run.directory / "model.safetensors").training[-1]["processes"] == 2
