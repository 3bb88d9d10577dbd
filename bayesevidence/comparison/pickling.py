"""Pack a job for another process."""

import io
import re
from collections import ChainMap
from typing import Any

import cloudpickle


def pack(job: Any) -> bytes:
    """Pickle a job that may hold closures, PyMC models and Bambi models."""
    stream = io.BytesIO()
    _JobPickler(stream).dump(job)
    return stream.getvalue()


class _JobPickler(cloudpickle.Pickler):
    """A Bambi model holds every variable of the script that made it, the executor included.

    Only those that its formulas mention are sent.
    """

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.mentioned: set[str] = set()

    def reducer_override(self, obj: Any) -> Any:
        library = _library(type(obj))
        if library == "bambi" and hasattr(obj, "formula"):
            self.mentioned.update(re.findall(r"\w+", " ".join(obj.formula.get_all_formulas())))
        if library == "formulae" and type(obj).__name__ == "Environment" and self.mentioned:
            return type(obj), ([self._needed(obj.namespace)],)
        return super().reducer_override(obj)

    def _needed(self, scope: Any) -> dict[str, Any]:
        if hasattr(scope, "_dicts"):  # formulae's chain of scopes, in which the first wins
            return dict(ChainMap(*map(self._needed, scope._dicts)))
        return {
            name: value
            for name, value in scope.items()
            # Formulas also call the libraries' own transforms without naming them.
            if name in self.mentioned
            or (callable(value) and _library(value) in ("bambi", "formulae"))
        }


def _library(obj: Any) -> str:
    return str(getattr(obj, "__module__", "")).partition(".")[0]
