"""The only place that knows PyMC, PyTensor and Bambi: reading, auditing and editing models."""
