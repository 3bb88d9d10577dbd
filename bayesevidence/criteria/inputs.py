"""Reading and checking what users pass to the criteria."""

import inspect
import math
import numbers
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesevidence.errors import EvidenceError, EvidenceWarning

if TYPE_CHECKING:
    from bayesevidence.models.problem import Problem

Potentials = Mapping[str, str] | None
Seed = int | np.random.Generator | None


def read(model: Any, rng: np.random.Generator, potentials: Potentials) -> "Problem":
    """The model, whose prior may be improper."""
    from bayesevidence.models.likelihoods import read_unnormalised

    return read_unnormalised(model, rng, potentials)


def participants(model: Any) -> dict[Any, Any]:
    """One model for each participant; a lone model is keyed by None."""
    if not isinstance(model, Mapping | list | tuple):
        return {None: model}
    models = dict(model) if isinstance(model, Mapping) else dict(enumerate(model))
    if not models or any(each is None for each in models.values()):
        raise EvidenceError("Pass one model, or a list or dict with a model for each participant.")
    return models


def warn(doubts: Iterable[str], about: Any = None) -> None:
    """Warn at the first caller outside this package."""
    frame, level, package = inspect.currentframe(), 1, str(Path(__file__).parents[1])
    while frame and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    for doubt in dict.fromkeys(doubts):
        text = doubt if about is None else f"{about}: {doubt}"
        warnings.warn(text, EvidenceWarning, stacklevel=level)


def require_same_data(problems: Mapping[Any, "Problem"]) -> None:
    seen = [(name, data) for name, each in problems.items() if (data := each.fingerprint)]
    for name, data in seen[1:]:
        if data != seen[0][1]:
            raise EvidenceError(
                f"{seen[0][0]!r} and {name!r} are not models of the same data, so they cannot be "
                "compared. Give both the same rows of the same untransformed response, and either "
                "a discrete likelihood to both or a continuous one to both."
            )


def check_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise EvidenceError(f"`{name}` must be one of {', '.join(choices)}, not {value!r}.")


def check_count(name: str, value: Any, least: int, most: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise EvidenceError(f"`{name}` must be a whole number, not {value!r}.")
    if not least <= int(value) <= most:
        wanted = f"at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise EvidenceError(f"`{name}` must be {wanted}, not {value}.")


def check_between(name: str, value: Any, low: float, high: float) -> None:
    if not isinstance(value, numbers.Real) or not low < float(value) < high:
        raise EvidenceError(f"`{name}` must be above {low:g} and below {high:g}, not {value!r}.")
