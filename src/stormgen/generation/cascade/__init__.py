"""The cascade: a diffusion model of the whole storm on coarse blocks, then a network for the detail."""
