"""Corrector and downscaler files of the current and earlier format versions."""

import json

import numpy as np
import pytest
import torch
from helpers import make_rain
from safetensors.torch import save_file

import stormgen
from stormgen import StormGenError

VERSION_3_NAME_BY_CURRENT_NAME = {
    "conv1": "first",
    "conv2": "second",
    "uncertainty_parameters": "doubt",
    "downsample": "shrink",
    "upsample": "grow",
    "modulation": "style",
    "noise_projection": "level",
}


def write_legacy_model(path, model, settings, format_version):
    """Write the weights of `model` with the tensor keys of StormGen 0.3.0 and earlier."""
    tensors = {
        ".".join(
            VERSION_3_NAME_BY_CURRENT_NAME.get(name, name) for name in key.split(".")
        ): tensor.contiguous()
        for key, tensor in model.diffusion.state_dict().items()
    }
    header = {
        "format_version": format_version,
        "kind": f"rain {model.kind}",
        "preset": model.diffusion.preset,
        "settings": settings,
        "training": model.training,
    }
    save_file(tensors, path, {"stormgen": json.dumps(header)})


@pytest.mark.parametrize("task", ["correct", "downscale"])
@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_version_3_files_load_with_the_same_weights(make_untrained_model, tmp_path, task, preset):
    model = make_untrained_model(task, preset, widths=(8, 8, 8))
    settings = model.diffusion.get_settings()
    if "limit_extremes" in settings:
        model.diffusion.limit_extremes = True
        del settings["limit_extremes"]
        settings["restrained"] = True
    write_legacy_model(tmp_path / "old.safetensors", model, settings, format_version=3)
    loaded = stormgen.load_enhancer(task, tmp_path / "old.safetensors")
    assert loaded.diffusion.get_settings() == model.diffusion.get_settings()
    torch.testing.assert_close(loaded.diffusion.state_dict(), model.diffusion.state_dict(), rtol=0, atol=0)


def test_a_corrector_that_predates_limit_extremes_loads_without_it(make_untrained_model, tmp_path):
    path = tmp_path / "old.safetensors"
    settings = {"task": "correct", "coarsen": "mean", "widths": [32, 32, 32], "gain": 1.5}
    write_legacy_model(path, make_untrained_model("correct"), settings, format_version=2)
    assert stormgen.load_enhancer("correct", path).diffusion.get_settings() == settings | {
        "limit_extremes": False
    }


@pytest.mark.parametrize(("task", "volume_range"), [("downscale", (0.3, 0.95)), ("correct", (0.3, 4))])
def test_the_shipped_paper_models_sample_rain_where_the_input_is_wet(task, volume_range):
    side_cells = 8 if task == "downscale" else 32
    input_mm = np.zeros((1, side_cells // 2, side_cells))
    input_mm[..., : side_cells // 3] = 4
    options = {"factor": 8} if task == "downscale" else {}
    with pytest.warns(stormgen.StormGenWarning, match="not conserved"):
        rain = getattr(stormgen, task)(make_rain(input_mm, cell_km=10), members=1, model="paper", **options)
    output_mm = rain.values
    assert volume_range[0] < output_mm.mean() / input_mm.mean() < volume_range[1]
    assert output_mm[..., -8:].mean() < 0.05 * output_mm[..., :8].mean()


def test_an_unknown_task_is_rejected():
    with pytest.raises(StormGenError, match="'corrector'; expected correct or downscale"):
        stormgen.load_enhancer("corrector")
