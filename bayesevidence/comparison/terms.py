"""Which terms each model contains."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from bayesevidence.errors import EvidenceError


def factors(term: object) -> frozenset[str]:
    """The variables of a term, in which "a:b" is the interaction of a and b."""
    return frozenset(part.strip() for part in str(term).split(":"))


def terms_frame(terms: Any, names: Sequence[Any] | pd.Index) -> pd.DataFrame:
    """A boolean models-by-terms frame in the order of `names`, from a frame or a mapping."""
    if isinstance(terms, Mapping):
        terms = _from_mapping(terms)
    if not isinstance(terms, pd.DataFrame):
        raise EvidenceError(
            "Say which terms each model has, as in terms={'null': [], 'full': ['a', 'b']}, or "
            "with a boolean DataFrame of models by terms."
        )
    index = pd.Index(names)
    if not terms.index.equals(index):
        missing = list(index.difference(terms.index, sort=False)[:10])
        if missing or not terms.index.is_unique:
            raise EvidenceError(f"terms needs exactly one entry for each model. Missing: {missing}")
        terms = terms.loc[index]
    if (terms.dtypes != "bool").any() and not terms.isin([0, 1, True, False]).all(axis=None):
        raise EvidenceError("A DataFrame of terms must hold only True and False, or 1 and 0.")
    return terms.astype(bool)


def _from_mapping(terms: Mapping[Any, Any]) -> pd.DataFrame:
    spellings: dict[frozenset[str], Any] = {}
    contents = []
    for name, listed in terms.items():
        if isinstance(listed, str | Mapping) or not isinstance(listed, Iterable):
            raise EvidenceError(f"The terms of {name!r} must be a list, such as ['a', 'b', 'a:b'].")
        contents.append({spellings.setdefault(factors(term), term) for term in listed})
    columns = {term: [term in content for content in contents] for term in spellings.values()}
    return pd.DataFrame(columns, index=list(terms), dtype=bool)
