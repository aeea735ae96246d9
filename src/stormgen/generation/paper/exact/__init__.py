"""The `paper-exact` preset: the transformer of Methods S4, trained and sampled as published."""
