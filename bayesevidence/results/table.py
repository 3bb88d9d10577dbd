"""Models ranked by their evidence."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import logsumexp, softmax

from bayesevidence.arguments import check_choice
from bayesevidence.arrays import check_size
from bayesevidence.errors import EvidenceError
from bayesevidence.quiet import SETTINGS_LOCK
from bayesevidence.results import display
from bayesevidence.results.base import Result, Summary
from bayesevidence.results.bayes_factor import BayesFactor, ratio_kind
from bayesevidence.results.evidence import Evidence
from bayesevidence.results.shared_priors import models_with_unequal_priors, prior_warnings

COLUMNS = (
    "rank", "log_evidence", "mcse", "log_bf", "log_bf_mcse", "prior", "weight", "weight_mcse",
    "method", "kind", "warning",
)  # fmt: skip
MAX_PAIRWISE_MODELS = 5000
MAX_PRINTED_ROWS = 30
# Printing leaves these out. The rows' order, the errors in `mcse` and the marks ≈ and ≥ imply them.
UNPRINTED = ("rank", "log_bf_mcse", "weight_mcse", "log_bf_intercept", "kind")


class ComparisonTable(Result, pd.DataFrame):
    """A DataFrame with one row per model, from the highest evidence to the lowest.

    The columns are `rank`; `log_evidence` (NaN where only ratios are defined) and its `mcse`;
    `log_bf` against the first row and its `log_bf_mcse`; `bf`, the exponential of `log_bf`; the
    `prior` and posterior (`weight`) model probabilities, and `weight_mcse`; `method`, `kind` and
    `warning`. Printing shows the main ones, and `pandas.DataFrame(table)` shows all.

    Attributes
    ----------
    evidences : dict of str to Evidence
        Each model's full result, in tables made by `compare`.
    terms : DataFrame or None
        Which terms each model has, for `inclusion`.
    notes : tuple of str
        Facts about the comparison that are worth reporting.
    random_seed : int or None
        The seed that reproduces the table.
    analysis : dict
        For a default analysis, its `name`, formula, sample size and statistics, for `report`.
    """

    _metadata: ClassVar[list[str]] = ["evidences", "terms", "notes", "random_seed", "analysis"]
    evidences: Mapping[Any, Evidence] = {}
    terms: pd.DataFrame | None = None
    random_seed: int | None = None
    analysis: Mapping[str, Any] = {}

    @property
    def _constructor(self) -> Callable[..., pd.DataFrame]:
        return _table_or_frame

    def __finalize__(self, other: Any, method: str | None = None, **kwargs: Any) -> pd.DataFrame:
        # Rows from different tables have different baselines, so their ratios mean nothing.
        if method == "concat" and sum(isinstance(part, ComparisonTable) for part in other.objs) > 1:
            return pd.DataFrame(self)
        return super().__finalize__(other, method=method, **kwargs)

    @property
    def log_weight(self) -> pd.Series:
        """Log posterior probabilities among these rows, finite where `weight` underflows."""
        with np.errstate(divide="ignore"):
            log_odds = self["log_bf"] + np.log(self["prior"])
        return (log_odds - logsumexp(log_odds)).rename("log_weight")

    def bayes_factor(self, numerator: Hashable, denominator: Hashable) -> BayesFactor:
        """The Bayes factor of one named model against another."""
        names = [numerator, denominator]
        for name in names:
            if name not in self.index:
                known = ", ".join(map(repr, self.index[:MAX_PRINTED_ROWS]))
                raise EvidenceError(f"The table has no model {name!r}. Choose from: {known}.")
        rows = self.loc[names]
        return BayesFactor(
            log_bf=float(rows["log_bf"].iloc[0]) - float(rows["log_bf"].iloc[1]),
            mcse=0.0 if numerator == denominator else float(np.hypot(*rows["mcse"])),
            numerator=str(numerator),
            denominator=str(denominator),
            method=" / ".join(rows["method"].unique()),
            kind=ratio_kind(rows["kind"]),
            warnings=rows.warnings,
            notes=rows._notes(),
            diagnostics={"analysis": self.analysis} if self.analysis else {},
            evidences={str(name): self.evidences[name] for name in names if name in self.evidences},
            random_seed=self.random_seed,
        )

    def pairwise(self, value: str = "log_bf") -> pd.DataFrame:
        """Every row's model against every column's: the "log_bf", or its "mcse"."""
        check_choice("value", value, ("log_bf", "mcse"))
        fix = "Select rows first, as in table.head(20).pairwise()."
        check_size("The number of models to pair", len(self), MAX_PAIRWISE_MODELS, fix)
        column = self[value].to_numpy()
        with np.errstate(invalid="ignore"):
            matrix = (np.subtract if value == "log_bf" else np.hypot).outer(column, column)
        np.fill_diagonal(matrix, 0.0)
        return pd.DataFrame(
            matrix, index=self.index.rename("numerator"), columns=self.index.rename("denominator")
        )

    def to_arviz(self) -> pd.DataFrame:
        """The frame that `arviz.plot_compare` takes, with log evidences in place of ELPDs."""
        score = self["log_evidence"].fillna(self["log_bf"])
        return pd.DataFrame(
            {
                "rank": self["rank"],
                "elpd": score,
                "elpd_loo": score,
                "elpd_diff": self["log_bf"],
                "weight": self["weight"],
                "se": self["mcse"],
                "dse": self["log_bf_mcse"],
                "warning": self["warning"],
                "scale": "log",
            }
        )

    def to_latex(
        self, buf: Any = None, *, escape: bool = True, encoding: str | None = None, **kwargs: Any
    ) -> str | None:
        """`DataFrame.to_latex`, which takes the other keywords. Names are escaped by default."""
        text = super().to_latex(escape=escape, **kwargs)
        # The line before a row would take a leading bracket or star as its own argument.
        text = re.sub(r"^(?=[\[*])", "{}", text, flags=re.MULTILINE)
        if buf is None:
            return text
        if hasattr(buf, "write"):
            buf.write(text)
        else:
            Path(buf).expanduser().write_text(text, encoding or "utf-8")
        return None

    @property
    def warnings(self) -> tuple[str, ...]:  # type: ignore[override]
        """Reasons to doubt these rows, each after its model's name."""
        flagged = self.index[self["warning"].to_numpy(bool)]
        unequal = models_with_unequal_priors(self.evidences) if flagged.size else set()
        found = []
        for name in flagged[:MAX_PRINTED_ROWS]:
            texts = self.evidences[name].warnings if name in self.evidences else ()
            if not texts and name not in unequal:
                texts = ("The value is doubtful.",)
            found += [f"{name}: {text}" for text in texts]
        return (*found, *prior_warnings({n: self.evidences[n] for n in flagged if n in unequal}))

    def _notes(self) -> tuple[str, ...]:
        models_by_note: dict[str, list[str]] = {}
        for name, evidence in self.evidences.items():
            for text in evidence.notes if name in self.index else ():
                models_by_note.setdefault(text, []).append(str(name))
        own = [f"{', '.join(names)}: {text}" for text, names in models_by_note.items()]
        return (*self.notes, *own)

    def _summary(self) -> Summary:
        printed = self._printed()
        shared = []
        if "prior" not in printed and len(self) > 1:
            shared.append("Prior probabilities are equal.")
        if "method" not in printed and (method := self["method"].iloc[0]):
            shared.append(f"Method: {method}.")
        lines = [" ".join(shared)] if shared else []
        if len(self) > MAX_PRINTED_ROWS:
            lines.append(f"Showing the first {MAX_PRINTED_ROWS} of {len(self)} models.")
        if len(self) > 1:
            best, second = self["log_bf"].nlargest(2).index
            top = self.bayes_factor(best, second)
            sign = "≈" if top.kind == "approximation" else "="
            lines.append(
                f"{best} against {second}: BF {sign} {display.format_exp(top.log_bf)}, "
                f"{top.label} (Jeffreys)."
            )
            if self["weight"].max() > self.loc[best, "weight"]:
                lines.append(f"With these priors the most probable is {self['weight'].idxmax()}.")
        if ratio_kind(self["kind"].unique()) == "approximation":
            lines.append(
                "Approximations and lower bounds have an unknown bias, "
                "so the Bayes factors and weights are approximate."
            )
        return Summary(table=printed, text=lines)

    def _printed(self) -> pd.DataFrame:
        """The first rows, rounded, without the columns that say the same in every row."""
        rows = pd.DataFrame(self.iloc[:MAX_PRINTED_ROWS]).copy()
        if "bf" not in rows:
            rows.insert(rows.columns.get_loc("log_bf") + 1, "bf", np.nan)
        rows["bf"] = rows["log_bf"].map(display.format_exp)
        hidden = [*UNPRINTED, *(name for name in ("prior", "method") if self[name].nunique() == 1)]
        if rows["log_evidence"].isna().all():
            hidden.append("log_evidence")
        if not rows["mcse"].to_numpy().any():
            hidden.append("mcse")
        rows["mcse"] = rows["mcse"].map(display.format_error)
        for name in rows.columns.intersection(["log_evidence", "log_bf", "log_bf_null"]):
            rows[name] = rows[name].map("{:.3f}".format)
        marked = "log_bf" if "log_evidence" in hidden else "log_evidence"
        rows[marked] = [display.MARKS.get(kind, "") for kind in rows["kind"]] + rows[marked]
        for name in rows.select_dtypes(float):
            rows[name] = rows[name].map("{:.4g}".format)
        return rows.drop(columns=hidden, errors="ignore").rename_axis(index=None)

    # A table that has been edited out of shape prints as any DataFrame does.
    def __repr__(self) -> str:
        return (Result if is_comparison(self) else pd.DataFrame).__repr__(self)

    def _repr_html_(self) -> str:
        return (Result if is_comparison(self) else pd.DataFrame)._repr_html_(self)


def _has_columns(frame: pd.DataFrame) -> bool:
    return set(COLUMNS) <= set(frame.columns) and frame.columns.is_unique


def is_comparison(frame: pd.DataFrame) -> bool:
    """Whether edits have left one numeric row per model."""
    if not _has_columns(frame) or frame.empty or not frame.index.is_unique:
        return False
    is_numeric = all(frame[name].dtype.kind == "f" for name in COLUMNS[1:8])
    return is_numeric and frame["warning"].dtype == bool and not frame["log_bf"].hasnans


def _table_or_frame(*args: Any, **kwargs: Any) -> pd.DataFrame:
    """Selections of rows stay tables; anything else is a plain DataFrame."""
    frame = pd.DataFrame(*args, **kwargs)
    return ComparisonTable(frame) if _has_columns(frame) else frame


def comparison_table(
    names: Sequence[Hashable] | pd.Index | np.ndarray,
    log_values: ArrayLike,
    *,
    mcse: ArrayLike = 0.0,
    prior: ArrayLike | None = None,
    method: str | Sequence[str] = "",
    kind: str | Sequence[str] = "exact",
    warning: ArrayLike = False,
    absolute: bool = True,
    terms: pd.DataFrame | None = None,
) -> ComparisonTable:
    """Rank models by their log evidences, whose errors are taken to be independent.

    The posterior model probability is P(M_i | y) = P(M_i) Z_i / Σ_j P(M_j) Z_j (Kass and Raftery
    1995).

    Parameters
    ----------
    names : sequence
    log_values : array_like
        Log evidences; with ``absolute=False``, log evidences up to a shared constant.
    mcse, method, kind, warning : scalar or array_like
        One value for all models, or one for each.
    prior : array_like, optional
        Prior model probabilities, up to a factor. Equal by default.
    terms : DataFrame, optional
        Boolean, models by terms, in the order of `names`.
    """
    index = pd.Index(names, name="model", tupleize_cols=False)
    values = np.asarray(log_values, dtype=float)
    prior = np.ones(len(index)) if prior is None else np.asarray(prior, dtype=float)
    _check_rows(index, values, prior)
    order = np.argsort(-values, kind="stable")

    def ranked(column: Any) -> Any:
        return np.asarray(column)[order] if np.ndim(column) else column

    values = values[order]
    prior = prior[order] / prior.sum()
    errors = np.broadcast_to(np.asarray(mcse, dtype=float), values.shape)[order]
    log_bf = values - values[0]
    with np.errstate(divide="ignore"):
        weight = softmax(log_bf + np.log(prior))
    table = ComparisonTable(
        {
            "rank": np.arange(len(index)),
            "log_evidence": values if absolute else np.nan,
            "mcse": errors,
            "log_bf": log_bf,
            "log_bf_mcse": np.append(0.0, np.hypot(errors[1:], errors[0])),
            "bf": np.exp(log_bf),
            "prior": prior,
            "weight": weight,
            "weight_mcse": _weight_errors(weight, errors),
            "method": ranked(method),
            "kind": ranked(kind),
            "warning": ranked(warning),
        },
        index=index[order],
    )
    table.evidences = {}
    if terms is not None:
        table.terms = terms.iloc[order].astype(bool).set_axis(table.index)
    return table


def _check_rows(index: pd.Index, values: np.ndarray, prior: np.ndarray) -> None:
    if index.empty or values.shape != index.shape or prior.shape != index.shape:
        raise EvidenceError(
            f"A table needs one value and one prior for each of at least one model, but got "
            f"{len(index)} names, {values.size} values and {prior.size} priors."
        )
    with SETTINGS_LOCK:  # pandas changes the warning filters here.
        is_unique = index.is_unique
    if not is_unique:
        repeated = list(index[index.duplicated()].unique()[:10])
        raise EvidenceError(f"Model names must differ, but these repeat: {repeated}.")
    if (undefined := ~(values < np.inf)).any():
        raise EvidenceError(
            f"The log evidence is NaN or +inf for {list(index[undefined][:10])}. "
            "Fix those models or leave them out."
        )
    if not (np.isfinite(prior) & (prior >= 0)).all():
        raise EvidenceError("Prior model probabilities must be finite and not negative.")
    if not ((prior > 0) & (values > -np.inf)).any():
        raise EvidenceError(
            "Every model has zero prior probability or zero evidence, so none can be preferred."
        )


def _weight_errors(weight: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The delta method, with d weight_i / d log Z_j = weight_i ([i = j] - weight_j)."""
    shares = (weight * errors) ** 2
    others = shares.sum() - shares
    complement = 1 - weight
    # For a dominant model both differences cancel to nothing, so sum the rest instead.
    top = np.argmax(weight)
    others[top] = np.delete(shares, top).sum()
    complement[top] = np.delete(weight, top).sum()
    return weight * np.sqrt((complement * errors) ** 2 + others)
