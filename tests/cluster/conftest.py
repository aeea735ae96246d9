"""A real Dask scheduler and two worker processes, bound only to the loopback interface."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

LOOPBACK_ARGS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
WORKER_COUNT = 2
WAIT_TIMEOUT_S = 300


class DaskCluster:
    def __init__(self, directory):
        self.directory = directory
        self.processes = []
        self.workers = []
        self.environment = os.environ | {
            # The test helpers, followed by any checkout that this process was told to import.
            "PYTHONPATH": os.pathsep.join(
                filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
            ),
            "OMP_NUM_THREADS": "1",
            "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "5s",  # How long a killed worker is waited for.
        }

    def start_scheduler(self):
        from distributed import Client

        info_path = self.directory / "scheduler.json"
        self.scheduler = self.start_module(
            "dask", "scheduler", "--port", "0", "--scheduler-file", info_path, *LOOPBACK_ARGS
        )
        self.wait_until(lambda: info_path.exists() and info_path.read_text().strip().endswith("}"))
        self.address = json.loads(info_path.read_text())["address"]
        self.client = Client(self.address, set_as_default=False)

    def start_module(self, *args):
        """Start `python -m` in a process that is killed with the cluster."""
        command = [sys.executable, "-m", *map(str, args)]
        with (self.directory / f"{len(self.processes)}.log").open("w") as log:
            process = subprocess.Popen(
                command, cwd=self.directory, env=self.environment, stdout=log, stderr=log
            )
        self.processes.append(process)
        return process

    def start_missing_workers(self):
        """Start workers until there are WORKER_COUNT, and wait until they are the only ones connected."""
        worker_args = ["--nthreads", "1", "--no-nanny", "--local-directory", self.directory, *LOOPBACK_ARGS]
        while len(self.workers) < WORKER_COUNT:
            self.workers.append(self.start_module("dask", "worker", self.address, *worker_args))
        expected_pids = {worker.pid for worker in self.workers}
        self.wait_until(lambda: set(self.client.run(os.getpid, on_error="ignore").values()) == expected_pids)

    def kill_worker(self):
        worker = self.workers.pop()
        worker.kill()
        worker.wait()

    def wait_for_file(self, path, process):
        """Wait until `path` exists, and assert that `process` is still running."""
        self.wait_until(lambda: path.exists() or process.poll() is not None)
        assert process.poll() is None, f"the process exited before the test could act on {path.name}"

    @staticmethod
    def wait_until(condition):
        deadline = time.monotonic() + WAIT_TIMEOUT_S
        while not condition():
            assert time.monotonic() < deadline, f"timed out after {WAIT_TIMEOUT_S} s"
            time.sleep(0.05)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    pytest.importorskip("distributed", reason="needs the `cluster` extra")
    dask_cluster = DaskCluster(tmp_path_factory.mktemp("cluster"))
    try:
        dask_cluster.start_scheduler()
        dask_cluster.start_missing_workers()
        yield dask_cluster
        dask_cluster.client.close()
    finally:
        for process in dask_cluster.processes:
            process.kill()
            process.wait()
