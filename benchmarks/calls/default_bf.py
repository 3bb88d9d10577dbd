"""The default tests beside R's BayesFactor and BMS, or without those beside the classical tests."""

import functools
from functools import partial

import numpy as np

import bayesevidence as be
from calls import Seconds, r, sampling, timed

PACKAGES = ("BayesFactor", "BMS")
HAS_R = r.has(PACKAGES)
in_r = partial(r.seconds, PACKAGES)


def one_by_one(call, build, size):
    """R takes one test at a time, so a thousand show its pace."""
    return Seconds(in_r(call, build, min(size, 1000)) * max(size / 1000, 1))


def case(name, sizes, unit, build, ours, peer, fallback):
    """`peer` is a label and a call in R. `fallback` is a label and a function of the data."""

    def prepare(size):
        data = build(size)
        run = one_by_one if unit == "tests" else in_r
        other = partial(run, peer[1], build, size) if HAS_R else partial(fallback[1], data)
        return partial(ours, data), other

    timed(f"default_bf.{name}", sizes, unit, peer[0] if HAS_R else fallback[0])(prepare)


def in_scipy(name, *columns, **options):
    def call(data):
        from scipy import stats

        return functools.reduce(getattr, name.split("."), stats)(*map(data.get, columns), **options)

    return f"SciPy's `{name}` (R's peers are not installed)", call


def by_least_squares(formula):
    def call(data):
        from statsmodels.formula.api import ols

        return ols(formula or "y ~ " + "+".join(name for name in data if name != "y"), data).fit()

    return "One `ols` fit (R's peers are not installed)", call


def pairs(rows):
    x, noise = np.random.default_rng(21).normal(size=(2, rows))
    return {"x": x, "y": 0.1 + 0.2 * x + noise}


def statistics(count):
    rng = np.random.default_rng(22)
    n, r = rng.integers(10, 500, count), rng.uniform(-0.3, 0.3, count)
    return {"t": rng.uniform(-5, 5, count), "n": n, "r": r, "k": rng.binomial(n, 0.5 + r / 3)}


def counts(side):
    table = np.random.default_rng(23).poisson(20, (side, side))
    return {f"c{k}": column for k, column in enumerate(table.T)}


def predictors(count):
    """As many rows as the UScrime data, which have 15 predictors."""
    rng = np.random.default_rng(24)
    x = rng.normal(size=(count, 47)) + rng.normal(size=47)
    return {"y": x[:3].sum(0) + 2 * rng.normal(size=47)} | {f"x{k}": v for k, v in enumerate(x)}


def cells(subjects):
    """Each subject once in each cell of a 2 × 3 design."""
    rng, (s, a, b) = np.random.default_rng(25), np.indices((subjects, 2, 3)).reshape(3, -1)
    y = 0.4 * a + 0.2 * b + rng.normal(size=subjects)[s] + rng.normal(size=s.size)
    return {"y": y} | {
        k: np.char.add(k, v.astype(str)) for k, v in {"s": s, "a": a, "b": b}.items()
    }


def contingency_test(data):
    from scipy.stats import chi2_contingency

    return chi2_contingency(list(data.values()))


def averaged(data):
    table = be.default_bf.regression("y ~ .", data, "g")
    return be.inclusion(table), table.coefficients()


def searched(data):
    return be.default_bf.regression("y ~ .", data, "g", method="mcmc", draws=20_000, random_seed=0)


ROWS, TESTS = ((30, 20_000), "rows", pairs), ((10, 10_000), "tests", statistics)
FEWER_TESTS, T_TAIL = ((10, 300), "tests", statistics), in_scipy("t.sf", "t", "n")
T_TEST = in_scipy("ttest_ind", "x", "y")
case(
    "ttest",
    *ROWS,
    lambda d: be.default_bf.ttest(d["x"], d["y"]),
    ("`ttestBF` in R", "ttestBF(x, y)"),
    T_TEST,
)
case(
    "ttest, printed with a credible interval",
    *ROWS,
    lambda d: (repr(r := be.default_bf.ttest(d["x"], d["y"])), r.credible_interval()),
    ("`ttestBF`, 10,000 draws", "ttestBF(x, y, posterior = TRUE, iterations = 1e4)"),
    T_TEST,
)
case(
    "ttest_from_stats",
    *TESTS,
    lambda d: be.default_bf.ttest_from_stats(d["t"], d["n"]),
    ("`ttest.tstat` in R, scaled from 1,000", "mapply(ttest.tstat, d$t, n)"),
    T_TAIL,
)
case(
    "ttest_from_stats, one-sided",
    *TESTS,
    lambda d: be.default_bf.ttest_from_stats(d["t"], d["n"], alternative="greater"),
    ("The same", "mapply(ttest.tstat, d$t, n, MoreArgs = list(nullInterval = c(0, Inf)))"),
    T_TAIL,
)
case(
    "meta_ttest",
    (10, 300),
    "studies",
    statistics,
    lambda d: be.default_bf.meta_ttest(d["t"] / 3, d["n"]),
    ("`meta.ttestBF` in R", "meta.ttestBF(d$t / 3, n)"),
    T_TAIL,
)
case(
    "correlation",
    *ROWS,
    lambda d: be.default_bf.correlation(d["x"], d["y"]),
    ("`correlationBF` in R", "correlationBF(x, y)"),
    in_scipy("pearsonr", "x", "y"),
)
case(
    "correlation_from_stats",
    *FEWER_TESTS,
    lambda d: be.default_bf.correlation_from_stats(d["r"], d["n"]),
    ("What `correlationBF` calls", "mapply(BayesFactor:::.bf10Exact, n, r, 1 / 3)"),
    T_TAIL,
)
case(
    "proportion",
    *FEWER_TESTS,
    lambda d: be.default_bf.proportion(d["k"], d["n"]),
    ("`proportionBF` in R", "mapply(proportionBF, k, n, 0.5)"),
    in_scipy("binom.sf", "k", "n", p=0.5),
)
case(
    "contingency",
    (2, 200),
    "rows and columns",
    counts,
    lambda d: be.default_bf.contingency(np.column_stack(list(d.values()))),
    ("`contingencyTableBF` in R", "contingencyTableBF(as.matrix(d), 'jointMulti')"),
    ("SciPy's `chi2_contingency` (R's peers are not installed)", contingency_test),
)
case(
    "regression",
    (4, 12),
    "predictors",
    predictors,
    lambda d: be.default_bf.regression("y ~ .", d),
    ("`regressionBF` in R", "regressionBF(y ~ ., d)"),
    by_least_squares(""),
)
BMS = "bms(d, g = 'UIP', mprior = 'uniform', user.int = FALSE, "
case(
    "regression, inclusion and coefficients",
    (6, 15),
    "predictors",
    predictors,
    averaged,
    ("BMS in R, keeping every model", BMS + "mcmc = 'enumerate', nmodel = 2^(ncol(d) - 1))"),
    by_least_squares(""),
)
case(
    "regression, by MCMC",
    (20, 40),
    "predictors",
    predictors,
    searched,
    ("BMS in R, 20,000 steps each", BMS + "mcmc = 'bd', iter = 1e4, burn = 1e4)"),
    by_least_squares(""),
)
# R is stopped if it reaches our error of 0.001, so the ratio at equal error is at least that shown.
LARGER_ERROR = "stopifnot(max(anovaBF(%s, iterations = 1e5)@bayesFactor$error) > 0.001)"
case(
    "anova",
    (10, 1000),
    "rows per cell",
    cells,
    lambda d: be.default_bf.anova("y ~ a * b", d, random_seed=0),
    ("`anovaBF` in R, with a larger error", LARGER_ERROR % "y ~ a * b, d"),
    by_least_squares("y ~ a * b"),
)
case(
    "anova, repeated measures",
    (8, 24),
    "subjects",
    cells,
    lambda d: be.default_bf.anova("y ~ a * b", d, "s", random_slopes=False, random_seed=0),
    ("`anovaBF`, with a larger error", LARGER_ERROR % "y ~ a * b + s, d, whichRandom = 's'"),
    by_least_squares("y ~ a * b + s"),
)


def levels(count):
    level = np.arange(20 * count) % count
    return {"a": [f"a{k}" for k in level], "y": np.random.default_rng(0).normal(level % 2)}


def follow_up(method, sizes, peer):
    """A method of a finished one-way ANOVA, beside a label and a call in R."""

    def prepare(count):
        table = be.default_bf.anova("y ~ a", levels(count), random_seed=0)
        whole = partial(be.default_bf.anova, "y ~ a", levels(count))
        other = partial(in_r, peer[1], levels, count) if HAS_R else whole
        return partial(getattr(table, method), "a"), other

    beside = peer[0] if HAS_R else "The ANOVA itself (R's peers are not installed)"
    timed(f"default_bf.anova, then {method}", sizes, "levels", beside)(prepare)


follow_up(
    "estimates",
    (3, 50),
    ("10,000 draws of one model in R", "lmBF(y ~ a, d, posterior = TRUE, iterations = 1e4)"),
)
follow_up(
    "post_hoc",
    (3, 30),
    (
        "`ttestBF` in R for each pair",
        r"combn(split(y, a), 2, \\(p) ttestBF(p[[1]], p[[2]]), FALSE)",
    ),
)


def ratings(rows):
    return {name: np.round(1.5 * values).clip(-3, 3) for name, values in pairs(rows).items()}


def summaries(count):
    rng = np.random.default_rng(26)
    columns = {"f": rng.chisquare(2, count), "r2": rng.uniform(0, 0.4, count)}
    return columns | {"n": rng.integers(10, 200, count), "p": rng.integers(2, 6, count)}


def studies(count):
    rng = np.random.default_rng(27)
    errors = rng.uniform(0.05, 0.3, count)
    return rng.normal(0.2, np.hypot(errors, 0.1)), errors


def beside_scipy(name, ours, theirs, build, sizes=(30, 2500)):
    """For tests whose Bayesian peer is a sampler in JASP, which cannot be installed alone."""

    @timed(f"default_bf.{name}", sizes, "rows a variable", f"SciPy's `{theirs}`, a p-value")
    def prepare(size):
        data = build(size)
        return partial(ours, data["x"], data["y"]), partial(in_scipy(theirs, "x", "y")[1], data)


beside_scipy("rank_test", lambda x, y: be.default_bf.rank_test(x, y), "mannwhitneyu", pairs)
beside_scipy(
    "rank_test, ratings",
    lambda x, y: be.default_bf.rank_test(x, y),
    "mannwhitneyu",
    ratings,
)
beside_scipy(
    "rank_test, paired", lambda x, y: be.default_bf.rank_test(x, y, True), "wilcoxon", pairs
)
beside_scipy(
    "correlation, Kendall",
    lambda x, y: be.default_bf.correlation(x, y, method="kendall"),
    "kendalltau",
    pairs,
    (30, 20_000),
)
case(
    "anova_from_stats",
    (10, 10_000),
    "tests",
    summaries,
    lambda d: be.default_bf.anova_from_stats(d["f"], d["n"], d["p"]),
    ("`oneWayAOV.Fstat` in R, scaled from 1,000", "mapply(oneWayAOV.Fstat, f, n, p)"),
    in_scipy("f.sf", "f", "p", "n"),
)
case(
    "regression_from_stats",
    (10, 10_000),
    "tests",
    summaries,
    lambda d: be.default_bf.regression_from_stats(d["r2"], d["n"], d["p"]),
    ("`linearReg.R2stat` in R, scaled from 1,000", "mapply(linearReg.R2stat, n, p, r2)"),
    in_scipy("beta.sf", "r2", "p", "n"),
)


def random_effects(count):
    import pymc as pm

    effects, errors = studies(count)
    with pm.Model() as model:
        sd = pm.math.sqrt(errors**2 + pm.InverseGamma("tau", 1, 0.15) ** 2)
        pm.Normal("y", pm.Cauchy("mu", 0, 0.707), sd, observed=effects)
    return model


@timed("default_bf.meta_analysis, with estimates", (8, 2000), "studies", "`pm.sample` of one model")
def meta_analysis(count):
    data = studies(count)
    peer = partial(sampling, random_effects, count)
    return lambda: be.default_bf.meta_analysis(*data).estimates(), peer
