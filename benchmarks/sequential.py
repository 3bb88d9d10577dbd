"""Markov chains with switching against a plain Python loop, and how their cost grows; then the
prequential terms of a logistic regression against one run of pm.sample.

Pass the path of a text to use it in place of Python's own help topics.
"""

import math
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pymc as pm

import bayesevidence as be

ORDERS = range(4)


def with_library(text):
    chains = [be.sequential.markov_chain(text, order) for order in ORDERS]
    return be.sequential.switch(chains).log_evidence


def with_python_loop(text):
    """The same outputs: each model's log predictives, the switch posterior and its evidence."""
    counts, totals = [{} for _ in ORDERS], [{} for _ in ORDERS]
    share = 0.5 / len(ORDERS)
    open_weight, final_weight = [share] * len(ORDERS), [share] * len(ORDERS)
    log_evidence, log_predictive, posterior = 0.0, [[] for _ in ORDERS], []
    for t in range(len(text)):
        for order in ORDERS:
            p = 1 / 256
            if t >= order:
                context, gram = text[t - order : t], text[t - order : t + 1]
                count, total = counts[order].get(gram, 0), totals[order].get(context, 0)
                counts[order][gram], totals[order][context] = count + 1, total + 1
                p = (count + 1) / (total + 256)
            log_predictive[order].append(math.log(p))
            open_weight[order] *= p
            final_weight[order] *= p
        mixture, hazard = sum(open_weight) + sum(final_weight), 1 / (t + 2)
        log_evidence += math.log(mixture)
        refill = share * hazard * sum(open_weight)
        open_weight = [((1 - hazard) * w + refill) / mixture for w in open_weight]
        final_weight = [(w + refill) / mixture for w in final_weight]
        posterior.append([a + b for a, b in zip(open_weight, final_weight, strict=True)])
    return log_evidence


def timed(function, argument, repeats):
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        value = function(argument)
        seconds.append(time.process_time() - start)
    return np.median(seconds), value


def logistic_regression():
    """The size and priors of the Pima diabetes model, on simulated data."""
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(532), rng.normal(size=(532, 5))])
    y = rng.logistic(x @ [-1, 0.4, 1.1, 0.6, 0.5, 0.3]) > 0
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=x @ pm.Normal("beta", 0, 10, shape=6), observed=y)
    return model


def score(model):
    return be.sequential.prequential(model, random_seed=0, progressbar=False).log_evidence


def sample(model):
    return pm.sample(model=model, chains=4, cores=1, random_seed=0, progressbar=False)


if __name__ == "__main__":
    text = Path(sys.argv[1]).read_bytes() if sys.argv[1:] else "".join(topics.values()).encode()
    with_library(text)
    ours, value = timed(with_library, text, 9)
    longer, _ = timed(with_library, text * 10, 5)
    loop, expected = timed(with_python_loop, text, 3)
    print(f"{len(text):,} bytes, orders 0 to 3 with switching: {ours:.3f} CPU s")
    print(f"Python loop: {loop:.2f} s, {loop / ours:.0f}x; differs by {value - expected:.1e} nats")
    print(f"Ten times the length: {longer:.2f} s, {longer / ours:.1f}x")
    model = logistic_regression()
    ours, value = timed(score, model, 3)
    sampling, _ = timed(sample, model, 3)
    error = value - be.evidence(model, random_seed=0).log_evidence
    print(f"Prequential logistic regression: {ours:.2f} s, off by {error:.3f} nats")
    print(f"One pm.sample: {sampling:.2f} s; prequential takes {ours / sampling:.2f}x that")
