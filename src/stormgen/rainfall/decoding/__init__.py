"""Decoding of file contents into one record with a regular time axis."""
