"""Code shared by all neural models: diffusion sampling, training, device selection and model files."""
