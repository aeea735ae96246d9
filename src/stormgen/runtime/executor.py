"""Run jobs in this process or on a Dask cluster, and return their results in order."""

import importlib.metadata
import math
import pickle
import threading
import time
import uuid
import warnings
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from typing import Any

from stormgen.errors import Parameter, StormGenError, StormGenWarning, require_extra

type Scheduler = Any
"""A Dask scheduler's address, a `distributed.Client`, or None for this process."""

CONNECT_TIMEOUT_S = 10
QUEUED_JOBS_PER_WORKER = 3  # With fewer, one slow job at the head of the queue leaves workers idle.
_WORKER_COUNT_INTERVAL_S = 5
_MAX_CACHED_FUNCTIONS = 3

# State of a worker process. Jobs run one at a time because the NetCDF library and PyTorch's thread count
# are global to the process.
_job_lock = threading.Lock()
_function_cache: OrderedDict[str, Callable[[Any], Iterable[Any]]] = OrderedDict()


class Executor:
    """Runs jobs in this process. It is also the base class of the Dask executor."""

    is_remote = False

    def stream_results[Job, Result](
        self, function: Callable[[Job], Iterable[Result]], jobs: Iterable[Job]
    ) -> Iterator[Result]:
        """Yield everything that `function` yields for each job, in order, taking only a few jobs ahead.

        On a cluster `function` is pickled once, and each job when it is taken. A job may run twice, and all
        of its results are held in memory together.
        """
        for job in jobs:
            yield from function(job)


LOCAL_EXECUTOR = Executor()


class _DaskExecutor(Executor):
    is_remote = True

    def __init__(self, client: Any) -> None:
        self.client = client

    def stream_results[Job, Result](
        self, function: Callable[[Job], Iterable[Result]], jobs: Iterable[Job]
    ) -> Iterator[Result]:
        from cloudpickle import dumps

        function_id = uuid.uuid4().hex
        # The function is submitted as a task, not scattered, so that it survives the loss of the workers
        # that hold it. It is sent as bytes, so that the scheduler imports nothing.
        with _translate_cluster_errors(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            pickled_function = self.client.submit(bytes, dumps(function), key=f"work-{function_id}")
        pending_futures: deque[Any] = deque()
        max_pending_count = 0
        last_count_time = -math.inf
        for job_index, job in enumerate(jobs):
            with _translate_cluster_errors():
                if time.monotonic() - last_count_time > _WORKER_COUNT_INTERVAL_S:  # Workers join and leave.
                    worker_count = max(len(self.client.nthreads()), 1)
                    max_pending_count = QUEUED_JOBS_PER_WORKER * worker_count
                    last_count_time = time.monotonic()
                future = self.client.submit(
                    _run_job,
                    function_id,
                    pickled_function,
                    dumps(job),
                    key=(f"stormgen-{function_id}", job_index),
                    priority=-job_index,
                )
            pending_futures.append(future)
            del future  # Workers keep a result for as long as its future is referenced.
            while len(pending_futures) >= max_pending_count:
                yield from _wait_for_results(pending_futures.popleft())
        while pending_futures:
            yield from _wait_for_results(pending_futures.popleft())


def _wait_for_results(future: Any) -> list[Any]:
    with _translate_cluster_errors():
        return future.result()


@contextmanager
def _translate_cluster_errors() -> Iterator[None]:
    from distributed import KilledWorker
    from distributed.client import ClosedClientError
    from distributed.comm import CommClosedError

    try:
        yield
    except KilledWorker as error:
        raise StormGenError(
            "One job crashed several workers in turn; give each worker more memory, and run this again."
        ) from error
    except (CancelledError, ClosedClientError, CommClosedError) as error:
        raise StormGenError("The scheduler was lost; run this again when it is available.") from error
    except StormGenError as error:
        raise StormGenError(t"On a worker, which must have access to the same paths: {error}") from error


def _run_job(function_id: str, pickled_function: bytes, pickled_job: bytes) -> list[Any]:
    """Run one job on a worker, which keeps the most recently used functions unpickled."""
    with _job_lock:
        if function_id not in _function_cache:
            _function_cache[function_id] = pickle.loads(pickled_function)
        _function_cache.move_to_end(function_id)
        if len(_function_cache) > _MAX_CACHED_FUNCTIONS:
            _function_cache.popitem(last=False)
        return list(_function_cache[function_id](pickle.loads(pickled_job)))


@contextmanager
def open_executor(scheduler: Scheduler) -> Iterator[Executor]:
    """Yield the executor for `scheduler`. A client that the caller supplied is left open."""
    if scheduler is None:
        yield LOCAL_EXECUTOR
        return
    parameter = Parameter("scheduler")
    if not str(scheduler).strip():
        raise StormGenError(t"{parameter} is empty; give the scheduler's address, or omit it to run locally.")
    with require_extra("cluster", t"{parameter}"):
        from distributed import Client
    with ExitStack() as cleanup:
        client = scheduler
        if not isinstance(client, Client):
            try:
                client = Client(str(scheduler), timeout=CONNECT_TIMEOUT_S, set_as_default=False)
            except (OSError, ValueError) as error:
                raise StormGenError(
                    f"No Dask scheduler responds at {scheduler!r}; give the address that `dask scheduler` "
                    "prints, as tcp://HOST:PORT."
                ) from error
            cleanup.enter_context(client)
        _check_worker_versions(client)
        _check_worker_threads(client)
        yield _DaskExecutor(client)


def _check_worker_versions(client: Any) -> None:
    local_version = importlib.metadata.version("stormgen")
    worker_versions = client.run(importlib.metadata.version, "stormgen", on_error="return")
    for address, worker_version in worker_versions.items():
        has_died = isinstance(worker_version, OSError)
        if worker_version != local_version and not has_died:
            installed = f"StormGen {worker_version}" if isinstance(worker_version, str) else "no StormGen"
            raise StormGenError(
                f"The worker {address} has {installed}; install {local_version} on every machine."
            )


def _check_worker_threads(client: Any) -> None:
    thread_counts = client.nthreads().values()
    if not thread_counts:
        warnings.warn("The scheduler has no workers yet; waiting for one.", StormGenWarning, stacklevel=2)
    elif max(thread_counts) > 1:
        message = "A worker runs one job at a time; start them with --nworkers CORES --nthreads 1."
        warnings.warn(message, StormGenWarning, stacklevel=2)
