"""Extreme-value statistics for events with annual occurrence rates.

Nothing here has a unit of its own: the same functions serve rainfall depth, peak flow and storage.
"""
