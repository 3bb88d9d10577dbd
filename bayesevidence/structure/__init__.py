"""Find what can be integrated out of a model, and do it."""
