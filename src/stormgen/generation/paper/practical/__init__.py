"""The `paper` preset: the transformer of Methods S4, in a recipe that converges in minutes on a GPU."""
