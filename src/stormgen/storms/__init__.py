"""Storm sets from any source: their schema, occurrence rates, descriptors and motion."""
