"""Self-contained HTML reports. Their figures are drawn in `stormgen.plotting`."""
