"""Time a call in R, on a table that Python made. The call finds it as `d`."""

import functools
import shutil
import subprocess
import tempfile

from calls import Seconds

# Runs a call again and again if it is too quick to time, and prints its CPU time.
SCRIPT = """
options(BFprogress = FALSE); set.seed(1)
report <- function(call, path) {
  call <- parse(text = call)
  d <- read.csv(path, stringsAsFactors = TRUE)
  run <- function() capture.output(invisible(suppressMessages(eval(call, d, environment(run)))))
  cpu <- function() sum(system.time(run(), gcFirst = FALSE)[1:2])
  times <- cpu()
  if (times < 1) { times <- cpu(); while (sum(times) < 0.1) times <- c(times, cpu()) }
  cat(mean(times), "\\n"); flush(stdout())
}
"""


def has(packages):
    missing = " || ".join(f'!nzchar(system.file(package = "{each}"))' for each in packages)
    command = ["Rscript", "-e", f"q(status = {missing})"]
    return shutil.which("Rscript") and not subprocess.run(command).returncode


@functools.cache
def session(packages):
    command, pipe = ["R", "--vanilla", "--no-echo"], subprocess.PIPE
    found = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
    found.stdin.writelines([*(f"suppressMessages(library({each}))\n" for each in packages), SCRIPT])
    return found


@functools.cache
def seconds(packages, call, build, *args):
    import pandas as pd

    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        pd.DataFrame(build(*args)).to_csv(file.name, index=False)
        print(f'report("{call}", "{file.name}")', file=session(packages).stdin, flush=True)
        return Seconds(session(packages).stdout.readline())
