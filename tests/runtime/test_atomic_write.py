"""An output is replaced only on success, and never at the cost of an input or a user's file."""

import os

import netCDF4
import pandas as pd
import pytest

from stormgen.errors import StormGenError, StormGenWarning
from stormgen.runtime import check_inputs, write_csv, write_directory_atomically, write_file_atomically


def test_output_directory_is_replaced_only_on_success(tmp_path):
    out = tmp_path / "out"
    for name in "ab":
        with write_directory_atomically(out) as directory:
            (directory / name).touch()
    with pytest.raises(KeyboardInterrupt), write_directory_atomically(out) as directory:
        (directory / "c").touch()
        raise KeyboardInterrupt
    assert {path.name for path in tmp_path.rglob("*")} == {"out", "b", ".stormgen"}
    with (
        pytest.raises(StormGenError, match="replace the input"),
        write_directory_atomically(out, [out / "b"]),
    ):
        pass


def test_user_directories_and_inputs_are_never_replaced(tmp_path):
    user_file = tmp_path / "user_file"
    user_file.write_text("original")
    for context, message in [
        (write_directory_atomically(tmp_path), "did not make"),
        (write_directory_atomically(user_file), "is a file"),
        (write_file_atomically(tmp_path), "is a directory"),
        (write_file_atomically(tmp_path / "x" / ".." / "user_file", [user_file]), "replace the input"),
    ]:
        with pytest.raises(StormGenError, match=message), context:
            pass
    assert user_file.read_text() == "original"


def test_files_that_the_user_added_are_preserved(tmp_path):
    out = tmp_path / "out"

    def write_results(*names):
        with write_directory_atomically(out) as directory:
            for name in names:
                (directory / name).parent.mkdir(exist_ok=True)
                (directory / name).write_text("result")

    write_results("storm/a.tif", "removed/b.tif", "empty/c.tif", "rain.zarr/.zgroup")
    for name in "storm/notes.txt", "removed/model.inp", "curve.csv", "curve kept.csv", "rain.zarr/0.0":
        (out / name).write_text(name)
    for _ in range(2):
        write_results("storm/d.tif", "curve.csv", "rain.zarr/.zgroup")
        text_by_name = {
            path.relative_to(out).as_posix(): path.read_text() for path in out.rglob("*") if path.is_file()
        }
        assert text_by_name.pop(".stormgen")
        assert not (out / "empty").exists()
        assert {name: text for name, text in text_by_name.items() if text != "result"} == {
            "storm/notes.txt": "storm/notes.txt",
            "removed/model.inp": "removed/model.inp",
            "curve kept.csv": "curve kept.csv",
            "curve kept kept.csv": "curve.csv",
        }
        assert len(text_by_name) == 7


@pytest.mark.parametrize("has_checksums", [True, False])
def test_edited_model_file_is_preserved(tmp_path, has_checksums):
    out = tmp_path / "out"

    def write_model(text):
        with write_directory_atomically(out) as directory:
            (directory / "model.toml").write_text(text)
        if not has_checksums:  # As StormGen 0.3.0 wrote it.
            (out / ".stormgen").write_text("StormGen made these:\nmodel.toml")

    write_model("first")
    write_model("second")
    (out / "model.toml").write_text("edited")
    if not has_checksums:
        os.utime(out / ".stormgen", (0, 0))
    with pytest.warns(StormGenWarning, match="model.toml was edited"):
        write_model("third")
    write_model("fourth")
    text_by_name = {path.name: path.read_text() for path in out.glob("*.toml")}
    assert text_by_name == {"model.toml": "fourth", "model kept.toml": "edited"}


def test_single_file_of_a_result_is_not_replaced(tmp_path):
    with write_directory_atomically(tmp_path / "catalog") as directory:
        (directory / "episodes.csv").write_text("edited by the user")
    table = pd.DataFrame({"a": [1]})
    with pytest.raises(StormGenError, match="part of the results in"):
        write_csv(table, tmp_path / "catalog/episodes.csv")
    for _ in range(2):
        write_csv(table, tmp_path / "catalog/user.csv", [tmp_path / "catalog"])


def test_directory_from_an_earlier_version_is_replaced_entirely(tmp_path):
    (tmp_path / "out/figures").mkdir(parents=True)
    (tmp_path / "out/figures/old.png").touch()
    (tmp_path / "out/.stormgen").write_text("StormGen made these:\nfigures")
    with write_directory_atomically(tmp_path / "out") as directory:
        (directory / "figures").mkdir()
    assert not list((tmp_path / "out/figures").iterdir())


def test_read_failure_is_not_attributed_to_the_output(tmp_path):
    with pytest.raises(FileNotFoundError), write_file_atomically(tmp_path / "out.csv"):
        (tmp_path / "absent.csv").read_text()


def test_only_runtime_errors_from_netcdf_are_attributed_to_the_output(tmp_path):
    out = tmp_path / "out.nc"
    with pytest.raises(RuntimeError), write_file_atomically(out):
        raise RuntimeError("NetCDF: HDF error")
    with (
        pytest.raises(StormGenError, match=r"out\.nc could not be written"),
        write_file_atomically(out) as path,
        netCDF4.Dataset(path, "w") as file,
    ):
        file.createDimension("x", 1)
        file.createDimension("x", 1)


def test_password_in_a_url_is_masked():
    error = StormGenError("sftp://ann:p@ss@host/a@b.zarr and s3://bucket/x:y@z could not be used.")
    assert str(error) == "sftp://ann:***@host/a@b.zarr and s3://bucket/x:y@z could not be used."


def test_text_too_long_for_a_file_name_is_not_an_input(tmp_path):
    out = tmp_path / "out.csv"
    out.write_text("old")
    with pytest.raises(StormGenError, match="replace the input"):
        check_inputs(out, ["1," * 300, out])
