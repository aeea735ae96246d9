"""Generator files of earlier format versions load, and generate the members that they did before.

Each .npy file in models/ is the member that the release which wrote the model generated from it. StormGen
0.2.0 trained the fast model and 0.3.0 the paper model, both on synthetic rain.
"""

import base64
import copy
from pathlib import Path

import numpy as np
import pytest
import torch

import stormgen
from stormgen.generation.model import MODEL_KIND
from stormgen.learning.migration import FORMAT_VERSION, migrate_model
from stormgen.learning.model_file import read_tensors, write_tensors

MODEL_DIRECTORY = Path(__file__).parent / "models"
FAST_VERSION_2 = MODEL_DIRECTORY / "fast_version_2.safetensors"
FAST_VERSION_3 = MODEL_DIRECTORY / "fast_version_3.safetensors"


@pytest.fixture(autouse=True)
def use_float32(monkeypatch):
    monkeypatch.setenv("STORMGEN_PRECISION", "float32")


@pytest.fixture
def fast_version_1(tmp_path):
    """The version 2 model without its correlation with speed, which is all that version 2 added."""
    tensors, header = read_tensors(FAST_VERSION_2, MODEL_KIND)
    assert not any(header["settings"]["climate"].pop("by_speed"))
    path = tmp_path / "fast_version_1.safetensors"
    write_tensors(path, MODEL_KIND, tensors, header | {"format_version": 1})
    return path


def generate_member(model):
    return stormgen.generate(model=model, hours=3, members=1, shape=(12, 20), depth_mm=4).values[0]


@pytest.mark.parametrize(
    ("source", "expected_name"),
    [
        ("fast_version_1", "fast_version_2.npy"),
        (FAST_VERSION_2, "fast_version_2.npy"),
        (FAST_VERSION_3, "fast_version_3.npy"),
        (MODEL_DIRECTORY / "paper_version_3.safetensors", "paper_version_3.npy"),
    ],
    ids=["fast-1", "fast-2", "fast-3", "paper-3"],
)
def test_older_model_generates_the_same_member(request, tmp_path, source, expected_name):
    if source == "fast_version_1":
        source = request.getfixturevalue(source)
    member = generate_member(source)
    np.testing.assert_allclose(member, np.load(MODEL_DIRECTORY / expected_name), atol=0.03)

    # Resumed runs identify a model by its contents, so the conversion must be deterministic.
    paths = [tmp_path / "first.safetensors", tmp_path / "second.safetensors"]
    for path in paths:
        stormgen.load_model(source).save(path)
    assert paths[0].read_bytes() == paths[1].read_bytes()
    _, header = read_tensors(paths[0], MODEL_KIND)
    assert header["format_version"] == FORMAT_VERSION == 6
    np.testing.assert_array_equal(generate_member(paths[0]), member)


def test_version_3_analogs_and_resolution_are_preserved(tmp_path):
    tensors, header = read_tensors(FAST_VERSION_3, MODEL_KIND)
    assert header["format_version"] == 3
    curves = np.arange(15, dtype="<f2").reshape(3, 5)
    header["settings"]["analogs"] = [{"side": 16.0, "curves": base64.b64encode(curves.tobytes()).decode()}]
    header["settings"]["blur"] = 0.25
    write_tensors(tmp_path / "old.safetensors", MODEL_KIND, tensors, header)

    model = stormgen.load_model(tmp_path / "old.safetensors")
    (library,) = model.generator.analogs
    assert library.side_cells == 16
    np.testing.assert_array_equal(library.curves, curves)
    assert model.generator.log_resolution_ratio == 0.25
    assert model.training_range.side_cells == header["envelope"]["side"]
    assert model.training == header["training"]


def test_migration_is_idempotent_and_does_not_modify_its_inputs():
    tensors, header = read_tensors(FAST_VERSION_2, MODEL_KIND)
    original_tensors = copy.deepcopy(tensors)
    original_header = copy.deepcopy(header)
    migrated_tensors, migrated_header = migrate_model(tensors, header)
    assert header == original_header
    torch.testing.assert_close(tensors, original_tensors, rtol=0, atol=0)

    repeated_tensors, repeated_header = migrate_model(migrated_tensors, migrated_header)
    assert repeated_header == migrated_header
    torch.testing.assert_close(repeated_tensors, migrated_tensors, rtol=0, atol=0)
