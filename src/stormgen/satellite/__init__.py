"""Correction and downscaling of satellite rainfall toward radar, with PrecipDiff or a faster design."""
