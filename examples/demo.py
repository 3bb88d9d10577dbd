"""Which measurements predict how diabetes progresses over a year?

The data are 442 patients from Efron, Hastie, Johnstone and Tibshirani (2004), "Least angle
regression", as shipped with scikit-learn.
"""

from pathlib import Path

import pymc as pm
from sklearn.datasets import load_diabetes

import bayesevidence as be

patients = load_diabetes(as_frame=True, scaled=False).frame
predictors = (patients - patients.mean()) / patients.std()
predictors = predictors.rename(columns={"bp": "pressure", "s5": "triglycerides"})


def regression(terms: list[str]) -> pm.Model:
    with pm.Model(coords={"term": terms}) as model:
        intercept = pm.Normal("intercept", 150, 50)
        slopes = pm.Normal("slopes", 0, 25, dims="term")
        noise = pm.HalfNormal("noise", 100)
        mean = intercept + predictors[terms].to_numpy() @ slopes
        pm.Normal("progression", mean, noise, observed=patients["target"])
    return model


core = ["bmi", "triglycerides", "pressure"]
terms = {
    "BMI+TG": core[:2],
    "BMI+TG+BP": core,
    "BMI+TG+BP+age": [*core, "age"],
    "BMI+TG+BP+sex": [*core, "sex"],
}
table = be.compare({name: regression(used) for name, used in terms.items()}, random_seed=1)
print("TG: triglycerides. BP: blood pressure.\n")
print(table)

picture = Path("build", "demo.png")
picture.parent.mkdir(exist_ok=True)
be.plot_compare(table).savefig(picture)
print(f"\nThe plot is in {picture}")
