"""The subspace information criterion: unbiased estimates of an estimator's squared error."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
