"""Exceptions that carry the results finished before a run stopped."""

from collections.abc import Mapping
from typing import Any

from bayesevidence.errors import EvidenceError


class _PartialResults(BaseException):
    def __init__(
        self,
        message: str,
        finished: Mapping[Any, Any] | None = None,
        failures: Mapping[Any, Exception] | None = None,
    ) -> None:
        super().__init__(message)
        self.finished = dict(finished or {})
        self.failures = dict(failures or {})


class IncompleteError(_PartialResults, EvidenceError):
    """Part of a run failed. `finished` maps names to results, and `failures` to exceptions."""


class Interrupted(_PartialResults, KeyboardInterrupt):
    """Ctrl-C stopped a run. `finished` maps names to the results that were ready."""
