"""Evidences can be compared only when they are probabilities of the same observations."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from bayesevidence.comparison import transforms as tr
from bayesevidence.errors import EvidenceError
from bayesevidence.results.evidence import Evidence
from bayesevidence.results.fingerprint import Fingerprint, same_values

# Fewer distinct values than this can match a transform by chance.
FEWEST_TO_GUESS_FROM = 3


def require_same_data(observed: Mapping[Any, Fingerprint | None]) -> tuple[str, ...]:
    """Refuse models of different data, for callers that take no options to reconcile them."""
    blank = Evidence(log_evidence=0.0, mcse=0.0, method="", kind="exact")
    evidences = {name: replace(blank, data=data) for name, data in observed.items()}
    return on_same_data(evidences, {}, has_options=False)[1]


def on_same_data(
    evidences: Mapping[Any, Evidence],
    transforms: Mapping[Any, tr.Transform],
    assume_same_data: bool = False,
    *,
    has_options: bool = True,
) -> tuple[dict[Any, Evidence], tuple[str, ...]]:
    """Apply declared transforms' Jacobians, and refuse models of different data.

    Returns the evidences for the untransformed data, and notes on what could not be checked.
    """
    observed = {name: ev.data for name, ev in evidences.items() if ev.data is not None}
    if unknown := [name for name in transforms if name not in observed]:
        raise EvidenceError(f"No data are recorded for {unknown}, so no Jacobian can be applied.")
    originals = {name: data for name, data in observed.items() if name not in transforms}
    jacobians = {}
    for name, transform in transforms.items():
        if not tr.needs_original(transform):
            with _about(name):
                originals[name], jacobians[name] = tr.undo(observed[name], transform)
    if transforms and not originals:
        raise EvidenceError(
            'A function or "linear" is checked against the original data, so at least one model '
            "must observe those. Leave one model out of `transforms`."
        )

    base = next(iter(originals), None)
    notes = []
    for name, data in originals.items():
        rtol = max(tr.tolerance(observed[n]) if n in transforms else 0.0 for n in (name, base))
        if _agree(originals[base], data, rtol):
            originals[name] = originals[base] if name in transforms else data
        elif assume_same_data:
            notes.append(f"{base} and {name} observe different values, declared to be the same.")
        else:
            difference, option = _difference(base, originals[base], name, data, transforms)
            raise EvidenceError(
                f"{base!r} and {name!r} are not models of the same data, so their evidences "
                f"cannot be compared. {difference} {option if has_options else ''}".rstrip()
            )

    adjusted = dict(evidences)
    for name, transform in transforms.items():
        if tr.needs_original(transform):
            with _about(name):
                jacobians[name] = tr.log_jacobian_from(originals[base], observed[name], transform)
        label = getattr(transform, "__name__", transform)
        note = f"Includes {jacobians[name]:+.4f} nats, the log Jacobian of the transform {label}."
        adjusted[name] = replace(
            evidences[name],
            log_evidence=evidences[name].log_evidence + jacobians[name],
            data=originals.get(name, originals[base]),
            notes=(*evidences[name].notes, note),
        )
    if unchecked := [str(name) for name in evidences if name not in observed]:
        notes.append(f"No data are recorded for {', '.join(unchecked)}, so none were compared.")
    return adjusted, tuple(notes)


@contextmanager
def _about(name: Any) -> Iterator[None]:
    try:
        yield
    except EvidenceError as error:
        raise EvidenceError(f"{name!r}: {error}") from None


def _agree(first: Fingerprint, second: Fingerprint, rtol: float) -> bool:
    return np.array_equal(first.pooled(discrete=True), second.pooled(discrete=True)) and (
        same_values(first.pooled(discrete=False), second.pooled(discrete=False), rtol)
    )


def _difference(
    a: Any, first: Fingerprint, b: Any, second: Fingerprint, declared: Mapping
) -> tuple[str, str]:
    """How two models' data differ and how to mend them, and which option of `compare` helps."""
    if first.size != second.size:
        return (
            f"{a!r} observes {first.size} values and {b!r} observes {second.size}. Fit both to "
            "the same rows and responses: drop the rows with a missing value in any model's "
            "variables beforehand, and aggregate in both models or in neither.",
            "",
        )
    masses = first.pooled(discrete=True).size, second.pooled(discrete=True).size
    if masses[0] != masses[1]:
        mass, density = (a, b) if masses[0] > masses[1] else (b, a)
        return (
            f"{mass!r} gives a probability mass to values to which {density!r} gives a density, "
            f"and a density depends on the units. Give {density!r} a discrete likelihood, such as "
            "the probability of each rounding interval.",
            "If the values are rounded to whole numbers and the density is nearly flat between "
            "them, pass assume_same_data=True.",
        )
    if a in declared or b in declared:
        return "The values differ even after the declared transform. Check it, and the rows.", ""
    guesses = [(b, second, first, name) for name in tr.INVERTIBLE]
    guesses += [(a, first, second, name) for name in tr.INVERTIBLE] + [(b, second, first, "linear")]
    can_guess = np.unique(first.pooled(discrete=False)).size >= FEWEST_TO_GUESS_FROM
    for model, data, original, name in guesses:
        if can_guess and _explains(name, original, data):
            return (
                f"{model!r} seems to observe a {name} transform of the other's data. Model the "
                "same scale in both.",
                f"Or pass transforms={{{model!r}: {name!r}}}, and its Jacobian will be applied.",
            )
    return (
        "They observe equally many values, but not the same ones. Use the same rows.",
        "If one observes a function of the data, declare it, as in transforms={name: function}; "
        "if discrete outcomes are only coded differently, pass assume_same_data=True.",
    )


def _explains(name: str, original: Fingerprint, data: Fingerprint) -> bool:
    with suppress(EvidenceError):
        if name != "linear":
            return _agree(original, tr.undo(data, name)[0], tr.tolerance(data))
        tr.log_jacobian_from(original, data, name)
        return True
    return False
