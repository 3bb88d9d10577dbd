"""Marginal likelihoods, Bayes factors and model comparison for PyMC models."""

import lazy_loader

# Names load on first use, so that importing the package does not import PyMC.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
