"""Measure how uniformly generated rain covers the grid in the long run.

Usage: python benchmarks/evenness.py
"""

import numpy as np

import stormgen

total_mm = np.zeros((128, 128))
for seed in range(6):
    total_mm += stormgen.generate(members=32, hours=24, depth_mm=8, seed=seed).values.sum((0, 1))
block_means_mm = total_mm.reshape(4, 32, 4, 32).mean((1, 3))
print("Mean depth in squares of 32 cells relative to the grid mean, north up:")
print((block_means_mm / total_mm.mean())[::-1].round(2))
