"""The diffusion transformer of Methods S4 of the StormGen paper, in its exact and its practical recipe."""
