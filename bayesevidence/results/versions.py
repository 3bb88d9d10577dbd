"""Which software made a result."""

from functools import cache
from importlib.metadata import version


@cache
def installed_versions() -> str:
    """The versions that a paper should state."""
    packages = {"bayesevidence": "bayesevidence", "PyMC": "pymc", "NumPy": "numpy"}
    return ", ".join(f"{label} {version(name)}" for label, name in packages.items())
