"""Detect radar artefacts, remove them from a record, and list them. docs/screening.md has the rules."""
