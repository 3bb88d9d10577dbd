"""Time the default tests beside R's BayesFactor and BMS, on the data sets that R ships.

Needs Rscript with BayesFactor, BMS and MASS (Debian: r-cran-bayesfactor, r-cran-bms, r-cran-mass).
Times are CPU seconds after imports.
"""

import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import bayesevidence as be
from bayesevidence.default_bf import anova, regression, ttest_from_stats

PEERS = """
suppressMessages({library(BayesFactor); library(BMS)})
options(BFprogress = FALSE)
set.seed(1)
cpu <- function(call) sum(system.time(call)[1:2])
keep <- function(name, ...) write.csv(data.frame(...), paste0(name, ".csv"), row.names = FALSE)
crime <- MASS::UScrime[c(16, 1:15)]
crime[-3] <- log(crime[-3])
teeth <- transform(ToothGrowth, dose = factor(dose))
data(puzzles)
keep("crime", crime); keep("teeth", teeth); keep("puzzles", puzzles)

seconds <- cpu(fit <- bms(crime, mcmc = "enumerate", g = "UIP", mprior = "uniform",
                          nmodel = 2^15, user.int = FALSE))
keep("bms", seconds, value = coef(fit, order.by.pip = FALSE)[, "PIP"])
seconds <- cpu(fit <- regressionBF(y ~ ., crime[1:13]))
keep("regression", seconds, value = sort(fit@bayesFactor$bf, decreasing = TRUE))
seconds <- cpu(fit <- anovaBF(len ~ supp * dose, teeth, iterations = 3e5))
keep("factorial", seconds, value = max(fit@bayesFactor$error))
seconds <- cpu(fit <- anovaBF(RT ~ shape * color + ID, puzzles, whichRandom = "ID",
                              iterations = 3e5))
keep("repeated", seconds, value = max(fit@bayesFactor$error))
t <- runif(1e4, -5, 5)
n <- sample(10:500, 1e4, replace = TRUE)
for (side in c("two-sided", "greater")) {
  interval <- if (side == "greater") c(0, Inf)
  one <- function(t, n) ttest.tstat(t, n, nullInterval = interval)$bf
  seconds <- cpu(value <- suppressMessages(mapply(one, t, n)))
  keep(side, seconds, t, n, value)
}
"""


def timed(call):
    """The median CPU seconds of five calls, and the result."""
    seconds = []
    for _ in range(5):
        start = time.process_time()
        result = call()
        seconds.append(time.process_time() - start)
    return np.median(seconds), result


def show(job, ours, peer, remark):
    theirs = peer["seconds"][0]
    print(f"{job:<38}{ours:8.3f} s {theirs:8.2f} s {theirs / ours:7.0f}x  {remark}")


def beside_r():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "peers.R").write_text(PEERS)
        subprocess.run(["Rscript", "peers.R"], cwd=folder, check=True)
        r = {path.stem: pd.read_csv(path) for path in Path(folder).glob("*.csv")}
    print(f"{'':<38}{'ours':>10} {'R':>10} {'ratio':>8}")

    def average():
        table = regression("y ~ .", r["crime"], "g")
        return be.inclusion(table), table.coefficients()

    seconds, (terms, _) = timed(average)
    gap = np.abs(terms["probability"].to_numpy() - r["bms"]["value"]).max()
    show("UScrime, 32,768 models (BMS)", seconds, r["bms"], f"inclusion differs by {gap:.0e}")

    seconds, table = timed(lambda: regression("y ~ .", r["crime"].iloc[:, :13]))
    log_bf = table["log_bf_null"].drop("intercept only").to_numpy()
    gap = np.abs(log_bf - r["regression"]["value"]).max()
    show("Regression, 12 predictors", seconds, r["regression"], f"log BF differs by {gap:.0e}")

    designs = {
        "factorial": lambda: anova("len ~ supp * C(dose)", r["teeth"]),
        "repeated": lambda: anova("RT ~ shape * color", r["puzzles"], "ID", random_slopes=False),
    }
    for name, call in designs.items():
        seconds, table = timed(call)
        errors = f"error {table['log_bf_mcse'].max():.4f} against {r[name]['value'][0]:.4f}"
        show(f"ANOVA, {name}", seconds, r[name], errors)

    for side in ("two-sided", "greater"):
        peer = r[side]
        seconds, result = timed(
            lambda peer=peer, side=side: ttest_from_stats(peer["t"], peer["n"], alternative=side)
        )
        gap = np.abs(result.log_bf - peer["value"]).max()
        show(f"10,000 t statistics, {side}", seconds, peer, f"log BF differs by {gap:.0e}")


def a_million_models():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 20)) + rng.normal(size=(200, 1))
    data = pd.DataFrame(x).add_prefix("x").assign(y=x[:, :5].sum(axis=1) / 4 + rng.normal(size=200))
    start = time.process_time()
    table = regression("y ~ .", data)
    be.inclusion(table)
    seconds = time.process_time() - start
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    print(f"{len(table):,} models: {seconds:.1f} s, and {peak:.2f} GB for the whole process")


if __name__ == "__main__":
    if shutil.which("Rscript"):
        beside_r()
    else:
        print("Rscript was not found, so there is no comparison with R.")
    a_million_models()
