"""A complete flood study from one file: its configuration, its cached steps, and the demo."""
