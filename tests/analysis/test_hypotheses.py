"""Hypotheses written as text, against closed forms, quadrature and models written out by hand."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, special, stats

import bayesevidence as be
from bayesevidence.comparison.constraints.text import Contrast, parse

QUIET = {"random_seed": 1, "progressbar": False}
ROUGH = QUIET | {"target_error": 0.03}
MEANS = np.array([0.1, 0.7, 0.9])
NOISE = 0.25
SHRUNK = 1 / (1 + NOISE**2)


def doses(means=MEANS):
    with pm.Model(coords={"dose": ["none", "low", "high"]}) as model:
        gain = pm.Normal("gain", 0, 1, dims="dose")
        pm.Deterministic("step", gain[1] - gain[0])
        pm.Normal("y", gain, NOISE, observed=means)
    return model


def gaussian(zero=(), positive=(), at=0.0, means=MEANS):
    """The log Bayes factor of `doses` with zero @ gain = at and positive @ gain > 0."""
    zero = np.reshape(zero, (-1, 3))
    positive = np.reshape(positive, (-1, 3))
    total = 0.0
    for sign, mean, variance in [(1, SHRUNK * means, SHRUNK * NOISE**2), (-1, np.zeros(3), 1.0)]:
        covariance = variance * np.eye(3)
        if len(zero):
            total += sign * stats.multivariate_normal(zero @ mean, variance * zero @ zero.T).logpdf(
                at + np.zeros(len(zero))
            )
            mean = mean - np.linalg.pinv(zero) @ (zero @ mean - at)
            covariance -= variance * np.linalg.pinv(zero) @ zero
        if len(positive):
            law = stats.multivariate_normal(-positive @ mean, positive @ covariance @ positive.T)
            total += sign * law.logcdf(np.zeros(len(positive)))
    return total


def assert_close(table, name, exact, slack=1e-3):
    found = table.bayes_factor(name, "unconstrained")
    assert found.log_bf == pytest.approx(exact, abs=4 * found.mcse + slack)
    assert found.log_bf == pytest.approx(table.loc[name, "log_bf_unconstrained"])
    assert found.reliable


def test_orders_equalities_and_contrasts():
    rising = [[-1, 1, 0], [0, -1, 1]]
    cases = {
        "gain[none] < gain[low] < gain[high]": gaussian(positive=rising),
        "gain[none] < gain[low] = gain[high]": gaussian([0, -1, 1], [-1, 1, 0]),
        "gain[2] = gain[1] < gain[0]": gaussian([0, -1, 1], [1, -1, 0]),
        "step = gain[high] - gain[low] & step > 0": gaussian([-1, 2, -1], [-1, 1, 0]),
        "(gain[low] + gain[high]) / 2 = gain[none] + 0.5": gaussian([-1, 0.5, 0.5], at=0.5),
        "gain = 0 & step = 0": gaussian(np.eye(3)),
    }
    table = be.hypotheses(doses(), list(cases), **ROUGH)
    for text, exact in cases.items():
        assert_close(table, text, exact)
    assert_close(table, "complement", np.log((1 - np.exp(gaussian(positive=rising)) / 6) * 6 / 5))
    assert table.loc["gain = 0 & step = 0", "kind"] == "exact"
    whole = stats.norm.logpdf(MEANS, 0, np.hypot(1, NOISE)).sum()
    assert table.loc["unconstrained", "log_evidence"] == pytest.approx(whole)


@pytest.mark.parametrize("z", [2.75, 9.0])
def test_a_sure_direction_reads_as_decisive(z):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("delta"), 1, observed=z * 2**0.5)
    table = be.hypotheses(model, {"positive": "delta > 0"}, **QUIET)
    found = table.bayes_factor("positive", "complement")
    assert found.log_bf == pytest.approx(stats.norm.logcdf(z) - stats.norm.logsf(z), abs=0.02)
    assert table.loc["positive", "weight"] == pytest.approx(stats.norm.cdf(z), abs=1e-4)
    assert "decisive evidence for positive" in str(table) and "weak" not in str(table)


def test_a_rare_complement_counts_every_way_out():
    means = np.array([-1.5, 0.0, 1.5])
    table = be.hypotheses(doses(means), {"rising": "gain[0] < gain[1] < gain[2]"}, **ROUGH)
    one_way = stats.norm.logsf(1.5 * SHRUNK / (NOISE * np.sqrt(2 * SHRUNK)))
    assert_close(table, "complement", one_way + np.log(2 * 6 / 5))


def test_a_region_too_rare_to_count_and_too_wide_to_integrate_gets_a_bound():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", shape=150), 0.2, observed=np.arange(150) * 2.0 % 4)
    with pytest.warns(be.EvidenceWarning, match="only an upper bound"):
        table = be.hypotheses(model, {"up": "b[0] < b[1]"}, **ROUGH)
    exact = stats.norm.logsf(2 / 1.04 / np.sqrt(2 * 0.04 / 1.04)) + np.log(2)
    assert exact < table.loc["complement", "log_bf_unconstrained"] < -4
    assert table["warning"].to_dict() == {"up": False, "unconstrained": False, "complement": True}


def test_errors_match_the_spread_of_rows_that_share_draws():
    model = doses(np.array([0.3, 0.3, 0.3]))
    stated = {"up": "step > 0", "nearly": "step > 0.01"}
    pairs = [("up", "complement"), ("up", "nearly"), ("up", "unconstrained")]
    tables = [
        be.hypotheses(model, stated, random_seed=seed, target_error=0.1) for seed in range(24)
    ]
    for pair in pairs:
        found = [table.bayes_factor(*pair) for table in tables]
        spread = np.std([each.log_bf for each in found], ddof=1)
        assert 0.6 < spread / np.mean([each.mcse for each in found]) < 1.45
    table = tables[0]
    assert table["log_bf_mcse"].to_numpy() == pytest.approx(table.pairwise("mcse").iloc[0])


def test_which_rows_there_are_and_their_priors():
    def priors(stated, **options):
        table = be.hypotheses(doses(), stated, **QUIET, target_error=0.1, **options)
        return table["prior"].to_dict()

    assert priors({"same": "step = 0"}) == {"same": 0.5, "unconstrained": 0.5}
    halves = {"up": 0.5, "down": 0.5, "unconstrained": 0.0}
    assert priors({"up": "step >= 0", "down": "step < 0"}) == halves
    assert priors({"up": "step > 0", "down": "gain[low] < gain[none]"}) == halves
    given = priors({"up": "step > 0"}, prior_probs={"up": 3, "unconstrained": 1})
    assert given == {"up": 0.75, "unconstrained": 0.25, "complement": 0.0}


def test_shares_of_a_simplex():
    counts = np.array([12, 9, 6, 3])
    with pm.Model() as model:
        pm.Multinomial("k", 30, pm.Dirichlet("p", np.ones(4)), observed=counts)
    stated = {"even": "p = 1/4", "pair": "p[0] = p[1]", "sum": "p[0] = p[1] + p[2]"}
    table = be.hypotheses(model, stated, **QUIET)

    def log_density(a, b, rest):
        """Of x - y at zero, where (x, y, z) is Dirichlet."""
        whole = special.gammaln([a, b, rest]).sum() - special.gammaln(a + b + rest)
        return special.betaln(a + b - 1, rest) - (a + b - 1) * np.log(2) - whole

    even = stats.dirichlet.logpdf([0.25] * 4, counts + 1) - np.log(6)
    assert_close(table, "even", even)
    assert_close(table, "pair", log_density(13, 10, 11) - log_density(1, 1, 2))
    assert_close(table, "sum", log_density(13, 17, 4) - log_density(1, 2, 1))


@pytest.mark.parametrize("centred", [False, True])
def test_group_effects(centred):
    y = np.array([-1.0, 0.2, 0.4, 1.9, 2.5])
    with pm.Model() as model:
        mu, tau = pm.Normal("mu"), pm.LogNormal("tau", 0, 0.5)
        if centred:
            effect = pm.Normal("effect", mu, tau, shape=5)
        else:
            effect = pm.Deterministic("effect", mu + tau * pm.Normal("z", shape=5))
        pm.Normal("y", effect, 1, observed=y)

    def integral(row=None, value=0.0, data=True):
        """The joint density of a contrast at a value and of the data, either of them optional."""
        rows = np.vstack([np.eye(5)[: 5 * data], *([] if row is None else [row])])
        point = np.append(y[: 5 * data], [] if row is None else value)
        noise = np.diag(np.arange(len(rows)) < 5 * data)

        def joint(tau):
            covariance = rows @ (1 + tau**2 * np.eye(5)) @ rows.T + noise
            return stats.lognorm.pdf(tau, 0.5) * stats.multivariate_normal.pdf(
                point, cov=covariance
            )

        return np.log(integrate.fixed_quad(np.vectorize(joint), 0.02, 12, n=80)[0])

    cases = {
        "effect[0] = 0": ([1, 0, 0, 0, 0], 0),
        "effect[1] = effect[2]": ([0, 1, -1, 0, 0], 0),
        "effect[4] = effect[0] + 2": ([-1, 0, 0, 0, 1], 2),
    }
    table = be.hypotheses(model, list(cases), **QUIET)
    for text, case in cases.items():
        assert_close(table, text, integral(*case) - integral(*case, data=False) - integral())


def test_a_scale_of_zero_and_an_infinite_density():
    y = np.arange(6) / 2 - 1
    with pm.Model() as model:
        effect = pm.Deterministic("effect", pm.HalfNormal("tau") * pm.Normal("z", shape=6))
        pm.Normal("y", effect, 1, observed=y)
    table = be.hypotheses(model, "tau = 0", **QUIET)
    assert table.loc["tau = 0", "log_evidence"] == pytest.approx(stats.norm.logpdf(y).sum())
    with pytest.raises(be.EvidenceError, match="may be infinite"):
        be.hypotheses(model, "effect[0] = effect[1]", **QUIET)


def test_equal_probabilities_condition_on_their_own_scale():
    with pm.Model() as model:
        p = pm.Deterministic("p", pm.math.invlogit(pm.Normal("logit", 0, 1.5, shape=2)))
        pm.Binomial("k", 20, p, observed=[15, 18])
    table = be.hypotheses(model, {"p": "p[0] = p[1]", "logit": "logit[0] = logit[1]"}, **QUIET)
    x = np.linspace(-12, 12, 2001)
    likelihood = stats.binom.pmf([[15], [18]], 20, special.expit(x)).prod(0)
    for name, jacobian in {"logit": 1, "p": special.expit(x) * special.expit(-x)}.items():
        exact = np.average(likelihood, weights=stats.norm.pdf(x, 0, 1.5) ** 2 / jacobian)
        assert table.loc[name, "log_evidence"] == pytest.approx(np.log(exact), abs=2e-3)
    assert table.evidences["p"].notes and not table.evidences["logit"].notes


def test_counts_and_spikes_can_tie():
    with pm.Model() as model:
        k = pm.DiscreteUniform("k", 0, 3)
        slab = pm.Normal("slab")
        pm.Deterministic("effect", (k > 0) * slab)
        pm.Normal("y", [k, (k > 0) * slab], 1, observed=[1.2, 0.8])
    states = stats.norm.pdf(1.2, range(4)) * stats.norm.pdf(0.8, 0, np.sqrt([1, 2, 2, 2]))
    cases = {"k = 2": [2], "k > 2": [3], "k >= 2": [2, 3], "effect = 0": [0], "complement": [1]}
    table = be.hypotheses(model, list(cases)[:-1], **ROUGH)
    for text, inside in cases.items():
        assert_close(table, text, np.log(states[inside].mean() / states.mean()))


def test_bambi_terms_and_the_reference_level():
    bmb = pytest.importorskip("bambi")
    frame = pd.DataFrame({"dose": np.repeat([0, 10, 20], 16), "y": np.repeat(MEANS, 16)})
    frame["y"] += np.tile([-1, 1], 24)
    priors = {"C(dose)": bmb.Prior("Normal", mu=0, sigma=1), "sigma": 1.0}
    stated = {"plateau": "C(dose)[0] < C(dose)[10] = C(dose)[20]"}
    cells = bmb.Model("y ~ 0 + C(dose)", frame, priors=priors)
    assert_close(be.hypotheses(cells, stated, **ROUGH), "plateau", gaussian([0, -1, 1], [-1, 1, 0]))
    treatment = bmb.Model("y ~ C(dose)", frame, priors=priors)
    table = be.hypotheses(treatment, stated | {"same": "`C(dose)`[10] = C(dose)[20] > 0"}, **ROUGH)
    assert table.loc["plateau", "log_bf"] == table.loc["same", "log_bf"]


def one_way(effects, n=12):
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"dose": np.repeat([0.0, 5.0, 10.0], n)})
    frame["y"] = 50 + 8 * rng.normal(np.repeat(effects, n))
    return frame.iloc[2:]


def test_anova_against_its_model_in_pymc():
    frame = one_way((0, 0.5, 0.6))
    anova = be.default_bf.anova("y ~ C(dose)", frame, random_seed=1)
    stated = {
        "rising": "dose[0] < dose[5] < dose[10]",
        "plateau": "dose[0] < dose[5] = dose[10]",
        "none": "dose[0] = dose[5] = dose[10]",
    }
    table = be.hypotheses(anova, stated, **ROUGH)
    assert_close(table, "none", -anova.loc["C(dose)", "log_bf_null"], slack=3e-3)
    with pm.Model(coords={"level": [0, 5, 10]}) as model:
        g = pm.InverseGamma("g", 0.5, 0.125)
        dose = pm.Normal("dose", 0, g**0.5, dims="level")
        sigma = pm.LogNormal("sigma", 2, 10)
        mean = sigma * (pm.Normal("mu", 0, 300) + dose[(frame["dose"] // 5).to_numpy(int)])
        # A flat prior on mu / sigma lacks one factor of sigma.
        pm.Potential("flat", pm.math.log(sigma))
        pm.Normal("y", mean, sigma, observed=frame["y"])
    peer = be.hypotheses(model, stated, **ROUGH, potentials={"flat": "likelihood"})
    for name in peer.index:
        found = peer.bayes_factor(name, "unconstrained")
        assert_close(table, name, found.log_bf, slack=4 * found.mcse + 0.01)
    assert table["log_evidence"].isna().all()
    assert "ANOVA (Rouder et al., 2012) of y ~ C(dose), on 34 obs" in be.report(table, "text")


@pytest.mark.parametrize("effect", [0.5, 3.0])
def test_anova_directions_are_one_sided_t_tests(effect):
    frame = one_way((0, effect, 0)).query("dose < 10")
    stated = {"greater": "dose[5] > dose[0]", "null": "dose[5] = dose[0]"}
    table = be.hypotheses(be.default_bf.anova("y ~ C(dose)", frame), stated, **QUIET)
    low, high = (group["y"] for _, group in frame.groupby("dose"))
    for name, side in {"greater": "greater", "complement": "less"}.items():
        exact = be.default_bf.ttest(high, low, alternative=side).log_bf
        found = table.bayes_factor(name, "null")
        assert found.log_bf == pytest.approx(exact, abs=4 * found.mcse)


def test_anova_cells_of_repeated_measures():
    rng = np.random.default_rng(0)
    factors = {"subject": range(12), "a": list("xy"), "b": list("uv")}
    frame = pd.MultiIndex.from_product(factors.values(), names=factors).to_frame(index=False)
    frame["y"] = rng.normal(rng.normal(size=12)[frame["subject"]]) + (frame.index % 4 == 0)
    anova = be.default_bf.anova("y ~ a * b", frame.iloc[1:], "subject", random_seed=1)
    additive = {"additive": "a:b[x, u] - a:b[x, v] = b:a[u, y] - a:b[y, v]"}
    exact = anova.bayes_factor("a + b + subject", "a + b + a:b + subject")
    assert_close(be.hypotheses(anova, additive, **QUIET), "additive", exact.log_bf, 4 * exact.mcse)
    refused = {"a[x] > 0": "no proper prior", "a[z] > a[x]": r"Choose from \[x\], \[y\]"}
    for text, message in refused.items():
        with pytest.raises(be.EvidenceError, match=message):
            be.hypotheses(anova, text)
    with pytest.raises(be.EvidenceError, match="Add the interaction"):
        be.hypotheses(be.default_bf.anova("y ~ a + b", frame), additive)
    with pytest.raises(be.EvidenceError, match="the whole table"):
        be.hypotheses(anova.head(2), additive)


def test_sensitivity_of_a_hypothesis():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("delta"), 1, observed=2.0)
    widths = np.array([0.5, 2.0])
    z = 2 * widths / np.hypot(1, widths)
    two_sided = stats.norm.logpdf(2, 0, np.hypot(1, widths)) - stats.norm.logpdf(2)
    rivals = {
        None: stats.norm.logcdf(z) - stats.norm.logsf(z),
        "delta = 0": two_sided + np.log(2 * stats.norm.cdf(z)),
    }
    for against, exact in rivals.items():
        options = {"hypothesis": "delta > 0", "against": against} | ROUGH
        curve = be.sensitivity(model, {"delta": widths}, **options)
        assert (abs(curve["log_bf"] - exact) < 4 * curve["log_bf_mcse"]).all()
    curve = be.sensitivity(doses(), {"gain": [1.0]}, against={"step": 0}, **QUIET)
    assert curve["log_bf"].item() == pytest.approx(-gaussian([-1, 1, 0]))


class Scalars:
    names = ("a", "b", "a-b", "1|g", "np.log(x)", "e1")

    def contrasts(self, name, label):
        return [Contrast({(name, 0): 1.0})]


def test_random_arithmetic_reads_as_python_does():
    rng = np.random.default_rng(0)
    values = dict(zip(Scalars.names, rng.normal(size=6), strict=True))

    def written(depth):
        if not depth:
            name = rng.choice(Scalars.names)
            return name, values[name]
        (left, x), (right, y) = written(depth - 1), written(rng.integers(depth))
        return [
            (f"({left} - {right})", x - y),
            (f"({left} + -{right} * 2.5e1)", x - 25 * y),
            (f"-({left})/4", -x / 4),
            (f"(1 - .5*{left})", 1 - x / 2),
        ][rng.integers(4)]

    for _ in range(200):
        text, exact = written(3)
        (condition,) = parse(f"({text} + 1000 * e1 ≥ 0)", Scalars())
        found = sum(w * values[name] for (name, _), w in condition.contrast.weights.items())
        assert found + condition.contrast.constant == pytest.approx(exact + 1000 * values["e1"])


@pytest.fixture(scope="module")
def awkward():
    with pm.Model(coords={"bin": ["(0, 5]", "(5, 9]"]}) as model:
        a, b = pm.Normal("a"), pm.Normal("b")
        v = pm.Normal("v", dims="bin")
        pm.Deterministic("product", a * b)
        pm.Deterministic("square", a**2)
        pm.Deterministic("p", pm.math.invlogit(a))
        pm.Normal("y", a + b + v, pm.HalfNormal("sigma"), observed=[0.3, 1.0])
    return model


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ("a < b < a", "cannot hold together"),
        ("a = b & a > b", "cannot hold together"),
        ("sigma < 0", "cannot hold together"),
        ("p = 1", "No value that the prior allows"),
        ("product = 0", "several branches"),
        ("square = 1", "several branches"),
        ("a * b > 0", "Make the rest a Deterministic"),
        ("a ** 2 > 1", "Make the rest a Deterministic"),
        ("a / 0 > 1", "divides by zero"),
        ("a > 1e999", "must be finite"),
        ("a > a", "depends on no parameter"),
        ("a", "Expected <, = or > at the end"),
        ("a > 0 &", "Expected a parameter or a number"),
        ("(a > 0", r"Expected \)"),
        ("a > 0 | b > 0", "a hypothesis of its own"),
        ("a > 0 and b > 0", "Join conditions with &"),
        ("a != 0", "row 'unconstrained'"),
        ("abs(a) < 1", "Write an interval"),
        ("ab > 0", "no parameter 'ab'. Choose from a, b"),
        ("print('run') > 0", "'print' is not a parameter"),
        ("v[(0, 5]] > v[9]", r"no element \[9\]"),
        ("v[0 > 0", "never closed"),
        ("v > v", "Both sides have several"),
        pytest.param("(" * 500 + "a", "depth of its brackets", id="deep"),
        pytest.param("a > 0 & " * 5000, "length is", id="long"),
        ({"h": lambda p: p["a"] > 0}, "must be text"),
        ({"complement": "a > 0"}, "cannot be named"),
        ({}, "as text by name"),
    ],
)
def test_bad_hypotheses(awkward, stated, message):
    with pytest.raises(be.EvidenceError, match=message):
        be.hypotheses(awkward, stated, **QUIET)


def test_hypotheses_that_meet_through_a_deterministic(awkward):
    table = be.hypotheses(awkward, ["p > 0.5", "a < 0"], **ROUGH, effort=0.3)
    assert "complement" not in table.index and "no complement" in table.notes[0]


def test_saving_and_printing(tmp_path):
    table = be.hypotheses(doses(), {"<b>up</b>": "step > 0", "flat": "step = 0"}, **ROUGH)
    be.save(table, tmp_path / "table.nc")
    loaded = be.load(tmp_path / "table.nc")
    assert str(loaded) == str(table) and "step > 0" in str(table)
    assert loaded.pairwise("mcse").equals(table.pairwise("mcse"))
    assert "<b>up" not in table._repr_html_()
    text = be.report(loaded, "text")
    assert "flat (step = 0)" in text and "gain ~ Normal(mu=0, sigma=1)" in text and "Dickey" in text
    assert "flat (step = 0)" in be.report(table.bayes_factor("flat", "complement"), "text")
    assert "flat" in str(table.drop("unconstrained"))


def two_rates(shape):
    with pm.Model() as model:
        rates = pm.Gamma("rates", shape, shape, shape=2)
        pm.Poisson("y", 3 * rates, observed=[12, 15])
    return model


def test_an_order_between_values_that_are_often_minute():
    table = be.hypotheses(two_rates(0.05), {"rise": "rates[0] < rates[1]"}, **QUIET)
    truth = np.log(2 * stats.beta.cdf(0.5, 12.05, 15.05))
    assert table.bayes_factor("rise", "unconstrained").log_bf == pytest.approx(truth, abs=0.02)


@pytest.mark.parametrize(
    "ask",
    [
        lambda model: be.hypotheses(model, {"rise": "rates[0] < rates[1]"}, **QUIET),
        lambda model: be.restricted(model, lambda p: p["rates"][:, 0] < p["rates"][:, 1], **QUIET),
    ],
)
def test_an_order_between_values_that_underflow_is_refused(ask):
    with pytest.raises(be.EvidenceError, match="round to the same number"):
        ask(two_rates(0.001))


@pytest.mark.parametrize("unit", [1, 1e-13])
def test_a_spike_is_told_from_its_slab_in_any_unit(unit):
    with pm.Model() as model:
        effect = pm.Deterministic("effect", pm.Bernoulli("on", 0.5) * pm.Normal("size", 0, unit))
        pm.Normal("y", effect, unit, observed=2.0 * unit)
    null, slab = stats.norm.pdf(2, 0, [1, 2**0.5])
    found = be.hypotheses(model, {"none": "effect = 0"}, **QUIET)
    truth = np.log(2 * null / (null + slab))
    assert found.bayes_factor("none", "unconstrained").log_bf == pytest.approx(truth, abs=0.025)


def test_a_region_of_many_discrete_values_that_only_counting_finds():
    with pm.Model() as model:
        present = pm.Bernoulli("present", pm.Uniform("share"), shape=40)
        pm.Normal("y", 0.1 * present, 1, observed=np.zeros(40))
    found = be.restricted(model, lambda p: p["present"].sum(axis=1) == 0, **ROUGH)
    assert found.log_prior_probability == pytest.approx(-np.log(41), abs=0.06)
