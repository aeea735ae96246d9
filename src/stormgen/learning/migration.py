"""Conversion of model files from earlier format versions. No other module knows their names or layouts.

Attribute names of a network are its tensor keys, and its constructor parameters are keys of the header's
`settings`. Renaming either therefore requires a new format version and a conversion here.

Version  Release  Change
1        0.1.0    Initial format.
2        0.2.0    The fast generator's climatology gained the correlation of rain statistics with speed.
3        0.3.0    The fast generator gained a diurnal cycle, and trend and edge inputs to its network.
4                 Tensor keys and header keys were renamed. A generator may delegate large storms.
5        0.4.0    The generator preset `paper` was renamed `paper-exact`, and `paper` is the practical recipe.
                  The cascade gained a history encoder.
6        0.4.1    The fast generator gained the optional setting `hidden_widths`.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

FORMAT_VERSION = 6

type Tensors = dict[str, Tensor]
type Header = dict[str, Any]

_FAST_GENERATOR = ("storm generator", "fast")


@dataclass(frozen=True)
class KeyRenames:
    """The renames for one kind and preset of model.

    `tensor_components` maps one dot-separated component of a tensor key to its new name. `header_paths`
    maps the old dotted path of a header key, without list indices, to the new name of its last component.
    """

    tensor_components: Mapping[str, str] = field(default_factory=dict)
    header_paths: Mapping[str, str] = field(default_factory=dict)


_RESIDUAL_BLOCK_RENAMES = {"first": "conv1", "second": "conv2"}
_FAST_ENHANCER_RENAMES = KeyRenames(
    tensor_components={
        **_RESIDUAL_BLOCK_RENAMES,
        "doubt": "uncertainty_parameters",
        "shrink": "downsample",
        "grow": "upsample",
        "style": "modulation",
    },
    header_paths={"settings.restrained": "limit_extremes"},
)
_PAPER_ENHANCER_RENAMES = KeyRenames(
    tensor_components={**_RESIDUAL_BLOCK_RENAMES, "level": "noise_projection"}
)

VERSION_4_RENAMES: dict[tuple[str, str], KeyRenames] = {
    _FAST_GENERATOR: KeyRenames(
        tensor_components={
            **_RESIDUAL_BLOCK_RENAMES,
            "painter": "pattern_network",
            "style": "modulation",
            "shrink": "downsample",
            "grow": "upsample",
            "stir": "noise_projections",
            "finish": "output_block",
        },
        header_paths={
            "envelope": "training_range",
            "envelope.side": "side_cells",
            "settings.blur": "log_resolution_ratio",
            "settings.analogs.side": "side_cells",
            "settings.climate": "climatology",
            "settings.climate.velocity": "mean_velocity",
            "settings.climate.velocity_spread": "velocity_std",
            "settings.climate.velocity_correlation": "velocity_autocorrelation",
            "settings.climate.by_speed": "speed_correlation",
            "settings.climate.scales.side": "side_cells",
            "settings.climate.scales.root_mean": "sqrt_mean_quantiles",
            "settings.climate.scales.centre": "regression_curves",
            "settings.climate.scales.scatter": "residual_quantiles",
            "settings.climate.scales.mixing": "mixing_matrix",
            "settings.climate.scales.correlation": "autocorrelation",
            "settings.climate.scales.daily": "diurnal_amplitudes",
        },
    ),
    ("storm generator", "paper"): KeyRenames(
        tensor_components={
            "guesser": "first_guess_network",
            "refiner": "denoising_network",
            "centre": "descriptor_mean",
            "spread": "descriptor_std",
            "embed": "patch_embedding",
            "unembed": "patch_projection",
            "hour": "time_embedding",
            "row": "row_embedding",
            "column": "column_embedding",
            "condition": "condition_projection",
            "space": "spatial_attention",
            "time": "temporal_attention",
            "out": "output_projection",
        },
        header_paths={"envelope": "training_range", "envelope.side": "side_cells"},
    ),
    ("rain corrector", "fast"): _FAST_ENHANCER_RENAMES,
    ("rain corrector", "paper"): _PAPER_ENHANCER_RENAMES,
    ("rain downscaler", "fast"): _FAST_ENHANCER_RENAMES,
    ("rain downscaler", "paper"): _PAPER_ENHANCER_RENAMES,
}


def migrate_model(tensors: Tensors, header: Header) -> tuple[Tensors, Header]:
    """Return a model's tensors and header in the layout of `FORMAT_VERSION`, without modifying the inputs.

    The converted model computes the same outputs. Contents that do not match their declared version raise
    KeyError, TypeError, ValueError or RuntimeError.
    """
    tensors = dict(tensors)
    header = copy.deepcopy(header)
    version = int(header["format_version"])
    model_type = (header["kind"], header["preset"])
    if version < 2 and model_type == _FAST_GENERATOR:
        _add_speed_correlation(header)
    if version < 3 and model_type == _FAST_GENERATOR:
        _add_diurnal_cycle(header)
        _add_trend_and_edge_inputs(tensors)
    if version < 4:
        renames = VERSION_4_RENAMES[model_type]
        tensors = {_rename_tensor_key(key, renames): tensor for key, tensor in tensors.items()}
        header = _rename_header_keys(header, renames)
        if header["kind"] == "storm generator":
            header["delegates_large_storms"] = False
    if version < 5 and model_type == ("storm generator", "paper"):
        header["preset"] = "paper-exact"
    if version < 5 and model_type == ("storm generator", "cascade"):
        header["settings"]["history_widths"] = []
    return tensors, header | {"format_version": FORMAT_VERSION}


def _add_speed_correlation(header: Header) -> None:
    """Make the three shape statistics independent of storm speed, as they were in version 1."""
    header["settings"]["climate"]["by_speed"] = [0.0, 0.0, 0.0]


def _add_diurnal_cycle(header: Header) -> None:
    """Give each of the four series a diurnal cycle of zero amplitude."""
    for scale in header["settings"]["climate"]["scales"]:
        scale["daily"] = [[0.0, 0.0] for _ in range(4)]


def _add_trend_and_edge_inputs(tensors: Tensors) -> None:
    """Append zero weights for four trend features, and for two edge maps of 2×2 channels each."""
    for key, added_input_count in (("painter.style.0.weight", 4), ("painter.stem.weight", 8)):
        weights = tensors[key]
        output_count, _, *kernel_shape = weights.shape
        zeros = weights.new_zeros(output_count, added_input_count, *kernel_shape)
        tensors[key] = torch.cat([weights, zeros], dim=1)


def _rename_tensor_key(key: str, renames: KeyRenames) -> str:
    return ".".join(renames.tensor_components.get(component, component) for component in key.split("."))


def _rename_header_keys(value: Any, renames: KeyRenames, parent_path: str = "") -> Any:
    if isinstance(value, list):
        return [_rename_header_keys(item, renames, parent_path) for item in value]
    if not isinstance(value, dict):
        return value
    renamed = {}
    for key, item in value.items():
        path = parent_path + key
        renamed[renames.header_paths.get(path, key)] = _rename_header_keys(item, renames, f"{path}.")
    return renamed
