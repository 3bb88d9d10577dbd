"""Read data frames and their text. Whatever library made them, the package works in pandas."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd

from bayesevidence.errors import EvidenceError

MAX_REPEATED_VALUES = 10  # A column with more is a factor only if they are equally frequent.
MAX_SUGGESTIONS = 8  # For a column name that is not found.
SAVED_INDEX = re.compile(r"Unnamed: \d+|")  # A column with no heading, in pandas and in polars.
# A number as people type it: with a currency sign, separators or a percent sign.
NUMERAL = re.compile(r"\s*[-+−(]?[$€£]?\s?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s?[%€)]?\s*")
# What spreadsheets write for an error, SAS and Stata for a missing value, and str() for either.
_ERROR_CODE = re.compile(
    r"#(N/A|NV|NA|DIV/0!|[A-Z_]{3,}[!?]|#+)|Err:\d+|\.[a-zA-Z_]?|nan|NaN|NaT|<NA>|"
)
# These are usually missing values too, but "NA" may be North America.
_USUAL_CODE = re.compile(r"n[./ ]?a\.?|null|\?+|[-–—]+", re.IGNORECASE)
_NUMERIC_CODE = re.compile(r"-9+|99+")
_TOP_CODE = re.compile(r"\s*\d+\s?\+\s*")  # The last of the levels 0, 1, 2 and 3+.
_GENOTYPE = re.compile(r"(([a-z])\2)+", re.IGNORECASE)  # "Aa" and "AA" are different levels.
_SEPARATOR = re.compile(r"\t|;(?! )")
_ZERO_WIDTH = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))


def as_pandas(values: Any) -> Any:
    """A polars or Arrow frame, series or array in pandas. Anything else is returned as it is."""
    if isinstance(values, pd.DataFrame | pd.Series | pd.Index | np.ndarray):
        return values
    if hasattr(values, "__arrow_c_array__"):  # Arrays and record batches, which Narwhals lacks.
        return values.to_pandas()
    wrapped = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    if isinstance(wrapped, nw.DataFrame):
        return pd.DataFrame({name: _series(wrapped[name]) for name in wrapped.columns})
    return _series(wrapped) if isinstance(wrapped, nw.Series) else values


def _series(column: nw.Series) -> pd.Series:
    # Polars' own to_pandas needs pyarrow, which its users may not have.
    if not column.implementation.is_polars():
        return column.to_pandas().rename(column.name or None)
    series = pd.Series(column.to_numpy(), name=column.name or None)
    if column.dtype == nw.Enum:
        return series.astype(pd.CategoricalDtype(list(column.to_native().dtype.categories), True))
    return series.astype("category") if column.dtype == nw.Categorical else series


def as_frame(data: Any, name: str) -> pd.DataFrame:
    """A frame of any library, a mapping of columns or a list of rows, as a DataFrame."""
    data = as_pandas(data)
    if isinstance(data, pd.DataFrame):
        if data.shape[1] == 1 and (separator := _SEPARATOR.search(str(data.columns[0]))):
            raise EvidenceError(
                f"{name} has the one column {data.columns[0]!r}. Read the file with "
                f"{separator[0]!r} as its separator."
            )
        return data
    if isinstance(data, Mapping):
        data = {key: as_pandas(column) for key, column in data.items()}
    try:
        return pd.DataFrame(data)
    except (TypeError, ValueError) as error:
        raise EvidenceError(
            f"{name} must be a DataFrame, or a dict of columns of equal length ({error})."
        ) from error


def select(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The named columns, tidied."""
    columns = {}
    for name in dict.fromkeys(names):
        if name not in frame:
            folded = {each.casefold(): each for each in frame}
            matches = difflib.get_close_matches(
                name.casefold(), folded, n=MAX_SUGGESTIONS, cutoff=0
            )
            close = [folded[each] for each in matches]
            raise EvidenceError(
                f"The data have no column {name!r}. The closest are {close}. In a formula, "
                "put a name with spaces or symbols in backticks."
            )
        if frame[name].ndim > 1:
            raise EvidenceError(f"Several columns are named {name!r}. Rename all but one.")
        columns[name] = tidy(frame[name])
    return pd.DataFrame(columns, index=frame.index)


def tidy_text(text: str) -> str:
    """The text without the differences that nobody can see."""
    return unicodedata.normalize("NFC", " ".join(text.translate(_ZERO_WIDTH).split()))


def tidy(column: pd.Series) -> pd.Series:
    """A column with its text tidied, and missing where nothing is left of it."""
    if column.dtype.kind not in "OU":
        return column
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    levels = column.cat.categories if is_categorical else column.dropna().unique()
    changed = {
        level: tidy_text(level) or None
        for level in levels
        if isinstance(level, str) and (not level or tidy_text(level) != level)
    }
    if not changed:
        return column
    tidied = column.astype(object).map(lambda value: changed.get(value, value))
    if not is_categorical:
        return tidied
    merged = pd.Index([changed.get(level, level) for level in levels]).dropna().unique()
    return tidied.astype(pd.CategoricalDtype(merged, column.cat.ordered))


def looks_like_levels(column: pd.Series) -> bool:
    """Whether a column repeats a few values, or many values equally often."""
    counts = column.value_counts()
    few = len(counts) <= MAX_REPEATED_VALUES or counts.nunique() == 1
    return few and 2 * len(counts) <= counts.sum()


def numbers_as_text(column: pd.Series, label: str, *, as_levels: bool) -> str | None:
    """What to tell the user if text is mostly numerals. With `as_levels`, clean ones may repeat."""
    counts = column.value_counts(sort=False)
    counts = counts[counts > 0]
    texts = counts.index.map(str)
    numeral = np.array([NUMERAL.fullmatch(text) is not None for text in texts], bool)
    if 2 * counts[numeral].sum() <= counts.sum():
        return None
    is_top_coded = np.array([_TOP_CODE.fullmatch(text) is not None for text in texts], bool)
    if as_levels and (numeral | is_top_coded).all() and looks_like_levels(column):
        return None
    unread = texts[pd.isna(pd.to_numeric(texts.astype(object), errors="coerce"))]
    return (
        f"{label} holds numbers as text, such as {[*unread, *texts][0]!r}. Convert it with "
        "pandas.to_numeric, or read the file with decimal=, thousands= or na_values=."
    )


def check_levels(levels: Iterable[Any], label: str, *, confirmed: bool = False) -> list[str]:
    """Refuse error codes among a factor's levels, and a level spelt two ways; return any doubts.

    Levels that the user has `confirmed` may differ in case alone, which is then only a doubt.
    """
    levels = list(levels)
    texts = [tidy_text(level) for level in levels if isinstance(level, str)]
    if not texts:
        return []
    for text in filter(_ERROR_CODE.fullmatch, texts):
        raise EvidenceError(
            f"{label} has the level {text!r}, which stands for an error or a missing value. Read "
            "the file with na_values=, or replace it with NaN."
        )
    has_words = not any(NUMERAL.fullmatch(t) and not _NUMERIC_CODE.fullmatch(t) for t in texts)
    doubts = [
        f"{label} has the level {text!r}, which usually stands for a missing value. Replace it "
        "with NaN, or rename it if it is a level."
        for text in texts
        if (_USUAL_CODE.fullmatch(text) and "+" not in texts)
        or (_NUMERIC_CODE.fullmatch(text) and has_words)
    ]
    spellings: dict[str, list[Any]] = {}
    for level in levels:
        spellings.setdefault(_spelling(level), []).append(level)
    for alike in (each for each in spellings.values() if len(each) > 1):
        message = (
            f"{label} has levels that differ only in case, spaces or form: {alike}. Spell them "
            "alike, or rename them if they are different levels."
        )
        if not confirmed:
            raise EvidenceError(message)
        return [*doubts, message]
    return doubts


def _spelling(level: Any) -> str:
    text = unicodedata.normalize("NFKC", tidy_text(str(level)))
    if _GENOTYPE.fullmatch(text):
        return text
    words = re.sub(r"(?<=[^\W\d])[-_](?=[^\W\d])", " ", text.casefold())
    return words.removesuffix(".0").rstrip(".")


def group_labels(values: Any, label: str) -> tuple[pd.Series, list[str]]:
    """Each row's subject or group, tidied and checked, and any doubts about them."""
    values = as_pandas(values)
    if not isinstance(values, pd.Series | pd.Index):
        values = np.asarray(values, dtype=object).ravel()
    column = tidy(pd.Series(values))
    confirmed = isinstance(column.dtype, pd.CategoricalDtype)
    return column, check_levels(column.dropna().unique(), label, confirmed=confirmed)
