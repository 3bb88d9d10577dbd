"""The first and second call of each kind in a new process, against `import pymc`.

The first call includes the imports that it sets off. Building the models is not counted.
"""

import subprocess
import sys

ARRAYS = "import numpy as np; y = np.random.default_rng(0).normal(0.3, 1, 50)"
MODELS = f"""{ARRAYS}
import pymc as pm
with pm.Model() as a: pm.StudentT("y", 4, mu=pm.Normal("m"), sigma=pm.HalfNormal("s"), observed=y)
with pm.Model() as b: pm.StudentT("y", 4, mu=0, sigma=pm.HalfNormal("s"), observed=y)
"""
TABLE = MODELS + "import bayesevidence as be; table = be.compare({'a': a, 'b': b})"
CALLS = {
    "import pymc": "",
    "import bayesevidence": "",
    "be.default_bf.ttest(y)": ARRAYS,
    "be.sequential.switch(np.c_[-(y**2), -abs(y)])": ARRAYS,
    "be.group_compare(pd.DataFrame({'a': y, 'b': 0}))": ARRAYS + "; import pandas as pd",
    "be.evidence(a)": MODELS,
    "be.compare({'a': a, 'b': b})": MODELS,
    "be.point_null(a, {'m': 0})": MODELS,
    "be.restricted(a, lambda p: p['m'] > 0)": MODELS,
    "be.criteria.aic(a)": MODELS,
    "be.criteria.cross_validate(a)": MODELS,
    "be.compare_criteria({'a': a, 'b': b})": MODELS,
    "be.sequential.prequential(a)": MODELS,
    "repr(table), table._repr_html_()": TABLE,
    "be.report(table)": TABLE,
    "be.plot_compare(table)": TABLE,
    "be.save(table, path), be.load(path)": TABLE,
}
SCRIPT = """
import tempfile, time
{setup}
with tempfile.TemporaryDirectory() as folder:
    path = folder + "/result.nc"
    for _ in range(2):
        start = time.process_time()
        {load}
        {call}
        print(time.process_time() - start)
"""

print("| Call | First, CPU s | Against `import pymc` | Second, CPU s |")
baseline = None
for call, setup in CALLS.items():
    load = "" if call.startswith("import") else "import bayesevidence as be"
    command = [sys.executable, "-c", SCRIPT.format(setup=setup, load=load, call=call)]
    first, second = map(float, subprocess.check_output(command).split()[-2:])
    baseline = baseline or first
    print(f"| `{call}` | {first:.2f} | {first / baseline:.2f} | {second:.2f} |", flush=True)
