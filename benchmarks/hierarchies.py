"""Large hierarchical models beside `pm.sample`, and beside lme4's point estimate if R has it.

The data are simulated, in the shapes of lme4's examples and of other common models. Name models to
run only those. The sampler's time is four times that of one chain, with a warm compile cache.
"""

import logging
import sys
import time
import warnings
from functools import partial

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from calls import SAMPLE, measure, r, two_figures
from scipy import sparse, special

import bayesevidence as be

LME4 = ("lme4",)
COLUMNS = ("x0", "x1", "x2")


def simulated(family, groups, n_effects=1):
    """Rows with three predictors. Each group has its own intercept, and perhaps slopes."""
    rng = np.random.default_rng(0)
    first, second = rng.choice([-0.5, 0.5], (2, len(groups["a"])))
    design = np.c_[np.ones(first.size), first, second, 2 * first * second]
    mean = design @ [0.3, 0.4, -0.2, 0]
    for index in groups.values():
        effects = rng.normal(0, [0.6, 0.3, 0.2, 0.1], (index.max() + 1, 4))
        mean += (effects[index] * design)[:, :n_effects].sum(1)
    outcomes = {
        "gaussian": rng.normal(mean),
        "poisson": rng.poisson(np.exp(mean)),
        "binomial": rng.binomial(1, special.expit(mean)),
    }
    return groups | dict(zip(COLUMNS, design.T[1:], strict=True)) | {"y": outcomes[family]}


def mixed_model(family, groups, n_effects=1):
    data = simulated(family, groups, n_effects)
    design = np.column_stack([np.ones(data["y"].size), *map(data.get, COLUMNS)])
    mean = design @ pm.Normal("slopes", 0, 2.5, shape=4)
    for name, index in groups.items():
        z = pm.Normal(name, shape=(index.max() + 1, n_effects))
        if n_effects == 1:
            mean += pm.HalfNormal(f"sd_{name}") * z[index, 0]
        else:
            sds = pm.HalfNormal.dist(shape=n_effects)
            root = pm.LKJCholeskyCov(f"cov_{name}", n=n_effects, eta=2, sd_dist=sds)[0]
            mean += ((z @ root.T)[index] * design[:, :n_effects]).sum(1)
    if family == "gaussian":
        pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=data["y"])
    elif family == "poisson":
        pm.Poisson("y", pt.exp(mean), observed=data["y"])
    else:
        pm.Bernoulli("y", logit_p=mean, observed=data["y"])


def in_lme4(family, groups, n_effects=1):
    own = " + ".join(["1", *COLUMNS][:n_effects])
    formula = " + ".join(["y ~ 1", *COLUMNS, *(f"({own} | {name})" for name in groups)])
    call = f"lmer({formula}, d)" if family == "gaussian" else f"glmer({formula}, d, {family})"
    data = partial(simulated, family, groups, n_effects)
    return r.seconds(LME4, f"suppressWarnings({call})", data)


def crossed(n_first, n_second):
    return dict(zip("ab", np.indices((n_first, n_second)).reshape(2, -1), strict=True))


def disease_map(side=45):
    rng = np.random.default_rng(0)
    path = sparse.diags_array([1, 1], offsets=[-1, 1], shape=(side, side), dtype=int)
    east, north = np.indices((side, side)).reshape(2, -1) / side
    counts = rng.poisson(np.exp(rng.normal(1.5 + np.sin(9 * east) * np.cos(7 * north), 0.2)))
    smooth = pm.HalfNormal("sd") * pm.ICAR("smooth", W=sparse.kronsum(path, path).toarray())
    rough = pm.HalfNormal("sd_rough") * pm.Normal("rough", shape=counts.size)
    pm.Poisson("counts", pt.exp(pm.Normal("base", 0, 2.5) + smooth + rough), observed=counts)


def learners(n_subjects=30, n_trials=150):
    """Each subject tracks a reward's chance by the delta rule, and bets accordingly."""
    rng = np.random.default_rng(0)
    chances = np.where(np.arange(n_trials) // 30 % 2, 0.8, 0.2)[:, None]
    rewards = 1.0 * (rng.random((n_trials, n_subjects)) < chances)
    rates, beliefs = special.expit(rng.normal(-1, 0.5, n_subjects)), [np.full(n_subjects, 0.5)]
    for reward in rewards[:-1]:
        beliefs.append(beliefs[-1] + rates * (reward - beliefs[-1]))
    bets = rng.logistic(size=rewards.shape) < 5 * (np.array(beliefs) - 0.5)
    rate, greed = (
        pm.Normal(f"mean_{x}") + pm.HalfNormal(f"sd_{x}", 0.5) * pm.Normal(x, shape=n_subjects)
        for x in ("rate", "greed")
    )
    later = pytensor.scan(
        lambda reward, belief, rate: belief + rate * (reward - belief),
        sequences=[pt.as_tensor(rewards[:-1])],
        outputs_info=[pt.as_tensor(beliefs[0])],
        non_sequences=[pt.sigmoid(rate)],
        return_updates=False,
    )
    pm.Bernoulli("bets", logit_p=pt.exp(greed) * (later - 0.5), observed=bets[1:])


def item_response(n_people=300, n_items=25):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(n_people, 1)) * rng.lognormal(0, 0.3, n_items) + rng.normal(
        size=n_items
    )
    slope = pm.LogNormal("slope", 0, pm.HalfNormal("variety", 0.5), shape=n_items)
    logit = pm.Normal("skill", shape=(n_people, 1)) * slope + pm.Normal("ease", 0, 2, shape=n_items)
    pm.Bernoulli("right", logit_p=logit, observed=rng.logistic(size=logits.shape) < logits)


ROWS = np.arange(73_421)
BROODS = np.arange(403) % 118
TEACHERS = np.random.default_rng(1).integers(1128, size=ROWS.size)
MIXED = {
    "correlated slopes, 180 rows": ("gaussian", {"a": np.arange(180) // 10}, 2),
    "nested counts, 403 rows": ("poisson", {"a": np.arange(403), "b": BROODS, "c": BROODS % 63}),
    "crossed binary, 316 by 24": ("binomial", crossed(316, 24)),
    "crossed ratings, 73,421 rows": ("gaussian", {"a": ROWS % 2972, "b": TEACHERS}),
    "maximal, 48 by 24, four effects": ("gaussian", crossed(48, 24), 4),
}
MODELS = {name: partial(mixed_model, *shape) for name, shape in MIXED.items()} | {
    "disease map, 2,025 areas": disease_map,
    "30 learners, 150 trials": learners,
    "item response, 300 by 25": item_response,
}


def built(define):
    with pm.Model() as model:
        define()
    return model


def sampling(define):
    one_chain = SAMPLE | {"chains": 1, "random_seed": 0}
    for _ in range(2):
        set_up = measure(pm.sample, 2, tune=2, model=built(define), **one_chain)[1]
    return set_up + 4 * (measure(pm.sample, model=built(define), **one_chain)[1] - set_up)


def evidence(define, **options):
    return be.evidence(built(define), **{"random_seed": 0, "progressbar": False} | options)


def race(names):
    print("| Model | CPU s | `mcse` | Times faster than `pm.sample` | Than lme4's fit |")
    print("|---" * 5 + "|")
    for name in names:
        model = built(MODELS[name])
        result, seconds = measure(be.evidence, model, random_seed=0, progressbar=False, cores=1)
        has_peer = name in MIXED and r.has(LME4)
        peer = two_figures(in_lme4(*MIXED[name]) / seconds) if has_peer else ""
        print(
            f"| {name.capitalize()} | {two_figures(seconds)} "
            f"| {result.mcse:.1g}{'' if result.reliable else ' (flagged)'} "
            f"| {two_figures(sampling(MODELS[name]) / seconds)} | {peer} |",
            flush=True,
        )


def on_two_cores(name):
    """By the clock, so the other core must be idle."""
    times = []
    for cores in (1, 2):
        began = time.perf_counter()
        evidence(MODELS[name], cores=cores)
        times.append(time.perf_counter() - began)
    print(f"{name.capitalize()}: {times[0] / times[1]:.2g} times faster on two cores than on one")


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    evidence(partial(disease_map, 20))  # Loads the compiled loops.
    race(sys.argv[1:] or MODELS)
    if not sys.argv[1:]:
        for name in MODELS:
            on_two_cores(name)
