from pathlib import Path

import pytest

# These take longest, and start first so that neither worker ends the run alone.
SLOW_TEST_PATHS = (
    "tests/test_readme.py",
    "tests/cluster/",
    "tests/study/",
    "tests/generation/",
    "tests/learning/test_torchrun.py",
    "tests/verification/",
    "tests/workflows/",
    "tests/flood/",
)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(SLOW_TEST_PATHS))


@pytest.fixture(scope="session")
def shared():
    """The directory of real rainfall and basins, which is not part of the repository."""
    data_directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not data_directory.is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return data_directory


@pytest.fixture(scope="module")
def reduced_flood_outputs():
    """Write fewer hydrographs and sampling-error replicates, in a module that asserts on neither.

    They take half of the time of a small study. test_report.py runs studies with the defaults.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stormgen.flood.results.MAX_CSV_HYDROGRAPHS", 2)
        patch.setattr("stormgen.study.sampling_error.REPLICATES_PER_RATE_FACTOR", 2)
        patch.setattr("stormgen.study.sampling_error._RATE_FACTORS", (1,))
        yield


@pytest.fixture
def cli(capsys):
    """A function that runs `stormgen` in this process and returns its exit code, stdout and stderr."""
    from stormgen.cli import main

    def run_command(*args):
        exit_code = 0
        try:
            main([str(arg) for arg in args])
        except SystemExit as exit_request:
            exit_code = exit_request.code
        return exit_code, *capsys.readouterr()

    return run_command
