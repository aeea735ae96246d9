"""Prune the hidden channels of a `fast` generator's residual blocks, which takes no training data.

Channels are removed one at a time. Each is the one whose contribution the other channels reproduce best, by
least squares on the activations of generated storms, and the block's second convolution is refitted to do so.

Usage: python scripts/prune_fast.py MODEL.safetensors OUT.safetensors
"""

import sys
import warnings
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import stormgen
from stormgen.generation.fast.generator import FastGenerator
from stormgen.generation.model import GeneratorModel
from stormgen.learning.thread_pool import limit_to_one_thread

# The coarse levels use few of their channels, and the finest level needs all of its own.
HIDDEN_WIDTHS = (32, 16, 16, 16, 16, 32, 32)
# The side in cells, and the depth in mm in 12 hours, of each ensemble that is measured.
CALIBRATION_ENSEMBLES = ((32, None), (48, 20), (64, 3), (96, None), (128, 1), (128, 8), (192, 4))
MAX_SAMPLES_PER_CALL = 1000
KERNEL_SIZE = 9
RIDGE_FRACTION = 1e-5


def measure_gram_matrices(model: GeneratorModel) -> list[Tensor]:
    """Return the Gram matrix of the inputs of each block's second convolution, with a constant input last."""
    convolutions = [block.conv2 for block in model.generator.pattern_network.blocks]
    gram_by_layer = dict.fromkeys(convolutions, 0)
    rng = torch.Generator().manual_seed(0)

    def add_samples(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        patches = F.unfold(inputs[0].float(), 3, padding=1).transpose(1, 2).flatten(0, 1)
        patches = patches[torch.randperm(len(patches), generator=rng)[:MAX_SAMPLES_PER_CALL]]
        samples = F.pad(patches, (0, 1), value=1)
        gram_by_layer[layer] = gram_by_layer[layer] + (samples.T @ samples).double()

    hooks = [layer.register_forward_pre_hook(add_samples) for layer in convolutions]
    with limit_to_one_thread(), warnings.catch_warnings(action="ignore", category=stormgen.StormGenWarning):
        for seed, (side_cells, depth_mm) in enumerate(CALIBRATION_ENSEMBLES):
            stormgen.generate(
                hours=12,
                members=4,
                seed=seed,
                model=replace(model, delegates_large_storms=False),
                depth_mm=depth_mm,
                shape=(side_cells, side_cells),
            )
    for hook in hooks:
        hook.remove()
    return list(gram_by_layer.values())


def prune_inputs(layer: nn.Conv2d, gram: Tensor, channel_count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the `channel_count` input channels to keep, and the refitted weight and bias of `layer`."""
    weights = torch.cat([layer.weight.flatten(1), layer.bias[:, None]], 1).double()
    precision = torch.linalg.inv(gram + RIDGE_FRACTION * gram.diag().mean() * torch.eye(len(gram)))
    channels = torch.arange(layer.in_channels)
    while len(channels) > channel_count:
        columns = KERNEL_SIZE * channels[:, None] + torch.arange(KERNEL_SIZE)
        # The covariance of each channel's inputs that the other channels do not explain.
        residual_covariances = torch.linalg.inv(precision[columns[:, :, None], columns[:, None]])
        kernels = weights[:, columns]
        position = torch.einsum("oci,cij,ocj->c", kernels, residual_covariances, kernels).argmin()
        removed = columns[position]
        projection = residual_covariances[position] @ precision[removed]
        weights = weights - weights[:, removed] @ projection
        precision = precision - precision[:, removed] @ projection
        channels = channels[channels != channels[position]]
    return channels, weights[:, :-1].view(layer.weight.shape)[:, channels], weights[:, -1]


@torch.no_grad()
def prune_model(model: GeneratorModel) -> GeneratorModel:
    network = model.generator.pattern_network
    name_by_module = {module: name for name, module in model.generator.named_modules()}
    tensors = model.generator.state_dict()
    block_rows = torch.arange(sum(network.modulation_sizes)).split(network.modulation_sizes)
    modulation_rows = []
    for block, gram, hidden_width, rows in zip(
        network.blocks, measure_gram_matrices(model), HIDDEN_WIDTHS, block_rows, strict=True
    ):
        name = name_by_module[block]
        channels, weight, bias = prune_inputs(block.conv2, gram, hidden_width)
        tensors[f"{name}.conv1.weight"] = block.conv1.weight[channels]
        tensors[f"{name}.conv1.bias"] = block.conv1.bias[channels]
        tensors[f"{name}.conv2.weight"] = weight
        tensors[f"{name}.conv2.bias"] = bias
        modulation_rows.append(rows.view(2, -1)[:, channels].flatten())
    for kind in ("weight", "bias"):
        key = f"{name_by_module[network.modulation[-1]]}.{kind}"
        tensors[key] = tensors[key][torch.cat(modulation_rows)]

    generator = FastGenerator(**model.generator.get_settings() | {"hidden_widths": HIDDEN_WIDTHS})
    generator.load_state_dict(tensors)
    return replace(model, generator=generator.eval())


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    prune_model(stormgen.load_model(sys.argv[1])).save(sys.argv[2])
