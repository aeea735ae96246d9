"""Jobs that combine several packages: augmentation, verification and generated frequency."""
