"""Storm generators: training, model files and sampling. This package imports torch."""
