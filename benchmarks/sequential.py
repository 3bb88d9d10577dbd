"""Markov chains with switching against a plain Python loop, and how their cost grows.

Pass the path of a text to use it in place of Python's own help topics.
"""

import math
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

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


def timed(function, text, repeats):
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        value = function(text)
        seconds.append(time.process_time() - start)
    return np.median(seconds), value


if __name__ == "__main__":
    text = Path(sys.argv[1]).read_bytes() if sys.argv[1:] else "".join(topics.values()).encode()
    with_library(text)
    ours, value = timed(with_library, text, 9)
    longer, _ = timed(with_library, text * 10, 5)
    loop, expected = timed(with_python_loop, text, 3)
    print(f"{len(text):,} bytes, orders 0 to 3 with switching: {ours:.3f} CPU s")
    print(f"Python loop: {loop:.2f} s, {loop / ours:.0f}x; differs by {value - expected:.1e} nats")
    print(f"Ten times the length: {longer:.2f} s, {longer / ours:.1f}x")
