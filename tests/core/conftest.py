import numpy as np
import pytest
from scipy.special import logsumexp

import bayesevidence as be


@pytest.fixture
def check():
    """Assert that a model's evidence is reliable, near the truth, and honest about its error."""

    def check(model, truth, within=1e-3, **options):
        result = be.evidence(model, **{"random_seed": 0, "progressbar": False} | options)
        error = abs(result.log_evidence - truth)
        assert result.reliable
        assert error < within, (result.log_evidence, truth, result.description)
        assert error < max(4 * result.mcse, min(within, 2e-4))
        return result

    return check


@pytest.fixture
def integrate():
    """The log integral of exp(f) by Gauss-Legendre, given (low, high, nodes) for each argument."""

    def integrate(f, *ranges):
        nodes, log_weights = [], 0.0
        for axis, (low, high, n) in enumerate(ranges):
            shape = [-1 if each == axis else 1 for each in range(len(ranges))]
            x, w = np.polynomial.legendre.leggauss(n)
            nodes.append((low + (high - low) * (x + 1) / 2).reshape(shape))
            log_weights = log_weights + np.log(w * (high - low) / 2).reshape(shape)
        return logsumexp(f(*nodes) + log_weights)

    return integrate
