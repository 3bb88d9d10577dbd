"""Settings and fixtures for every test."""

import logging
import os
import sys

import pytest

# Set before NumPy loads: tests run side by side, on matrices too small to gain from threads.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture(autouse=True)
def _quiet_and_tidy():
    logging.getLogger("pymc").setLevel(logging.ERROR)
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def make_evidence():
    """Build a finished result, as if a model of the data `y` had been integrated."""
    from bayesevidence import Evidence
    from bayesevidence.results.fingerprint import fingerprint

    def make(log_evidence=0.0, mcse=0.0, *, y=(0.5, 1.5), discrete=False, **fields):
        observed = y if isinstance(y, dict) else {"y": y}
        defaults = {
            "method": "importance" if mcse else "conjugate",
            "kind": "estimate" if mcse else "exact",
            "data": fingerprint(observed, dict.fromkeys(observed, discrete)),
        }
        return Evidence(log_evidence=log_evidence, mcse=mcse, **defaults | fields)

    return make
