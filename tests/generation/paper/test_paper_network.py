"""Windowed attention and the receptive field of the paper's transformer."""

import pytest
import torch

from stormgen.generation.paper.network import SPATIAL_WINDOW, TEMPORAL_WINDOW, Transformer, WindowAttention


@pytest.mark.parametrize("is_shifted", [False, True])
@pytest.mark.parametrize("window", [SPATIAL_WINDOW, TEMPORAL_WINDOW])
def test_window_attention_equals_masked_full_attention(window, is_shifted):
    torch.manual_seed(0)
    shape = (35, 3, 7)
    attention = WindowAttention(8, 2, window, is_shifted)
    tokens = torch.randn(*shape, 8)
    axis_window_indices = []
    for length, size in zip(shape, window, strict=True):
        shift = size // 2 if is_shifted and length > size else 0
        axis_window_indices.append((torch.arange(length) + shift) // size)
    window_indices = torch.cartesian_prod(*axis_window_indices)
    is_in_other_window = (window_indices[:, None] != window_indices).any(-1)

    full_attention = torch.nn.MultiheadAttention(8, 2)
    full_attention.in_proj_weight = attention.qkv.weight
    full_attention.in_proj_bias = attention.qkv.bias
    full_attention.out_proj = attention.output_projection
    sequence = attention.norm(tokens).flatten(0, 2)
    attended, _ = full_attention(sequence, sequence, sequence, attn_mask=is_in_other_window)
    torch.testing.assert_close(attention(tokens[None])[0], tokens + attended.view_as(tokens))


def test_history_influences_the_last_of_96_hours():
    torch.manual_seed(0)
    frames = torch.randn(102, 2, 5, 11, requires_grad=True)
    network = Transformer(channel_count=2, condition_size=1, width=8, layer_count=6, head_count=2)
    field = network(frames, torch.zeros(1))
    field[-1].sum().backward()
    assert field.shape == (96, 5, 11)
    assert frames.grad[:6].abs().sum() > 0
