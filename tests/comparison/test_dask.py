import pandas as pd
import pymc as pm
import pytest

import bayesevidence as be
from bayesevidence.comparison.parallel import run_jobs

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def executor():
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=2, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client.get_executor()


def test_a_failure_on_a_worker_loses_nothing(executor):
    with pytest.raises(be.IncompleteError, match="'a' failed: ZeroDivisionError") as caught:
        run_jobs({"a": lambda: 1 / 0, "b": lambda: 2}, executor=executor)
    assert caught.value.finished == {"b": 2}


def test_a_cluster_gives_the_serial_numbers(executor):
    models = {}
    for scale in (1, 2, 3):
        with pm.Model() as models[scale]:
            pm.StudentT("y", nu=4, mu=pm.Normal("mu", 0, scale), observed=[0.3, 1.9, -0.4])
    options = {"method": "importance", "random_seed": 1}
    table = be.compare(models, executor=executor, **options)
    pd.testing.assert_frame_equal(table, be.compare(models, **options), check_exact=True)
