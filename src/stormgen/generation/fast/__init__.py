"""The default generator preset, designed for CPUs and short records.

A statistical model draws each member's hourly curves (grid mean, wet fraction, peak and roughness) and its
motion. A recurrent U-Net then generates one spatial pattern per hour, which is mapped to those curves.
"""
