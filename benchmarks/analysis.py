"""CPU time of sensitivity curves and of many subjects, and the error of rare hypotheses."""

import logging
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pymc as pm
from scipy import stats

import bayesevidence as be

logging.getLogger("pymc").setLevel(logging.ERROR)
rng = np.random.default_rng(0)
X = rng.normal(size=(100, 5))
Y = X @ [0.5, 0, 0, -0.3, 0] + rng.normal(size=100)


def seconds(function: Callable, repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return float(np.median(times))


def with_scale(kind: str) -> pm.Model:
    with pm.Model() as model:
        scale = pm.Data("scale", 0.7)
        if kind == "normal mean":
            pm.Normal("y", pm.Normal("mu", 0, scale), 1, observed=Y)
        elif kind == "t-test":
            sigma = pm.HalfNormal("sigma", 5)
            pm.Normal("y", pm.Cauchy("delta", 0, scale) * sigma, sigma, observed=Y[:20] + 0.6)
        elif kind == "regression":
            pm.Normal("y", X @ pm.Normal("b", 0, scale, shape=5), pm.HalfNormal("s"), observed=Y)
        else:
            pm.Bernoulli("y", logit_p=X @ pm.Normal("b", 0, scale, shape=5), observed=Y > 0)
    return model


for kind in ("normal mean", "t-test", "regression", "logistic regression"):
    model, grid = with_scale(kind), {"scale": np.geomspace(0.1, 3, 30)}
    one = seconds(partial(be.evidence, model, random_seed=1), 7)
    curve = seconds(partial(be.sensitivity, model, grid, random_seed=1), 3)
    print(f"30 priors, {kind}: {curve:.2f} s, the cost of {curve / one:.1f} single calls")


def subject_model(kind: str, data: dict) -> pm.Model:
    with pm.Model() as model:
        x, y = pm.Data("x", data["x"]), pm.Data("y", data["y"])
        logit = pm.Normal("bias") + (0 if kind == "bias" else pm.Normal("slope", 0, 2) * x)
        lapse = pm.Beta("lapse", 1, 9) if kind == "lapse" else 0
        pm.Bernoulli("choice", lapse / 2 + (1 - lapse) * pm.math.sigmoid(logit), observed=y)
    return model


def simulated_subject() -> dict:
    x = rng.normal(size=50)
    return {"x": x, "y": (rng.logistic(size=50) < rng.normal(1, 0.5) * x).astype(int)}


subjects = {number: simulated_subject() for number in range(100)}
builders = {kind: partial(subject_model, kind) for kind in ("bias", "slope", "lapse")}
templates = {kind: build(subjects[0]) for kind, build in builders.items()}


def sample(subject: int) -> None:
    with warnings.catch_warnings(action="ignore"):
        for build in builders.values():
            pm.sample(model=build(subjects[subject]), cores=1, progressbar=False, random_seed=1)


sample(0)  # Fills the compiler's cache.
sampling = 100 * seconds(partial(sample, 1))
print(f"300 pm.sample runs, scaled up from 3: {sampling:.0f} s")
for name, models in (("functions", builders), ("pm.Data", templates)):
    ours = seconds(partial(be.subject_evidences, models, subjects, random_seed=1))
    print(f"100 subjects by 3 models, from {name}: {ours:.1f} s, {ours / sampling:.3f} of that")

for z in (2, -2, -6):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("delta"), 99**-0.5, observed=[z / 9.9])
    start = time.process_time()
    runs = [be.restricted(model, lambda p: p["delta"] > 0, random_seed=s) for s in range(10)]
    error = max(abs(run.log_bf - np.log(2 * stats.norm.cdf(z))) for run in runs)
    print(
        f"Region of posterior probability {stats.norm.cdf(z):.1e}: largest error of 10 seeds "
        f"{error:.4f} nats, {(time.process_time() - start) / 10:.2f} s each"
    )
