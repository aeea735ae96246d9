"""Model files that cannot be loaded are refused with the reason."""

import json

import pytest
import torch
from safetensors.torch import save_file

import stormgen
from stormgen import StormGenError

KIND = "storm generator"


def test_truncated_model_is_refused(tmp_path):
    path = tmp_path / "model.safetensors"
    stormgen.load_model().save(path)
    path.write_bytes(path.read_bytes()[:100_000])
    with pytest.raises(StormGenError, match="damaged"):
        stormgen.load_model(path)


@pytest.mark.parametrize(
    ("header", "reason"),
    [
        (None, "not a StormGen"),
        ({"format_version": 99, "kind": KIND}, "upgrade StormGen"),
        ({"format_version": 1, "kind": "checkpoint"}, "holds a checkpoint"),
        ({"format_version": 1, "kind": KIND, "preset": "fast", "settings": {}}, "do not match"),
        ({"format_version": 3, "kind": KIND, "preset": "unknown", "settings": {}}, "do not match"),
        ({"format_version": 4, "kind": KIND, "preset": "fast", "settings": {}}, "do not match"),
    ],
)
def test_foreign_newer_and_inconsistent_models_are_refused(tmp_path, header, reason):
    path = tmp_path / "model.safetensors"
    metadata = None if header is None else {"stormgen": json.dumps(header)}
    save_file({"weight": torch.ones(2)}, path, metadata)
    with pytest.raises(StormGenError, match=reason):
        stormgen.load_model(path)
