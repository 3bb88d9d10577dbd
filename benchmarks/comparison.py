"""CPU time of group comparison and inclusion, against their textbook implementations."""

import time
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import digamma, logsumexp, softmax

import bayesevidence as be
from bayesevidence.results.table import comparison_table

rng = np.random.default_rng(0)


def race(name: str, ours: Callable, baseline: Callable) -> None:
    seconds, answers = [], []
    for function in (ours, baseline):
        function()
        start = time.process_time()
        answers.append(np.asarray(function()))
        seconds.append(time.process_time() - start)
    print(
        f"{name}: {seconds[0]:.3f} s, {seconds[1] / seconds[0]:.1f} times the baseline's speed, "
        f"largest difference {np.abs(answers[0] - answers[1]).max():.0e}"
    )


subjects = rng.normal(size=(1000, 10))


def sampled_exceedance() -> np.ndarray:
    """Plain variational sweeps, then a million Dirichlet draws."""
    alpha, previous = np.ones(10), np.zeros(10)
    while np.abs(alpha - previous).max() > 1e-6:
        alpha, previous = 1 + softmax(subjects + digamma(alpha), axis=1).sum(axis=0), alpha
    return np.bincount(rng.dirichlet(alpha, 10**6).argmax(axis=1), minlength=10) / 10**6


race("1000 subjects, 10 models", lambda: be.group_compare(subjects).exceedance, sampled_exceedance)

has_term = (np.arange(2**20)[:, None] >> np.arange(20) & 1).astype(bool)
log_values = has_term @ rng.normal(size=20)
table = comparison_table(np.arange(2**20), log_values, terms=pd.DataFrame(has_term))


def bare_inclusion() -> list[float]:
    """Two log-sum-exps for each term, with no errors."""
    return [logsumexp(log_values[has]) - logsumexp(log_values[~has]) for has in has_term.T]


race("2^20 models, 20 terms", lambda: be.inclusion(table)["log_bf"], bare_inclusion)
