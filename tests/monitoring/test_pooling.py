import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, strategies as st

from calcore.errors import UsageError
from calcore.pooling import pool

METAFOR = json.loads(Path(__file__).with_name("metafor.json").read_text())["cases"]


def figures(pooled):
    mean = pooled.estimate
    return [
        mean.value,
        mean.low,
        mean.high,
        pooled.prediction_low,
        pooled.prediction_high,
        pooled.tau2,
        pooled.i2,
    ]


@pytest.mark.parametrize("case", METAFOR.values(), ids=METAFOR)
def test_pooling_matches_metafor(case):
    pooled = pool(case["estimates"], case["se"], level=case["level"])
    assert figures(pooled) == pytest.approx(case["expected"], abs=1e-6)


@given(st.lists(st.tuples(st.floats(-5, 5), st.floats(0.001, 10)), min_size=2, max_size=30))
def test_the_mean_is_among_the_sites_and_a_new_site_is_less_sure(sites):
    value, se = np.array(sites).T
    pooled = pool(value, se)
    assert value.min() - 1e-9 <= pooled.estimate.value <= value.max() + 1e-9
    assert pooled.prediction_low <= pooled.estimate.low + 1e-12
    assert 0 <= pooled.i2 <= 1
    assert pool(value[::-1], se[::-1]).estimate.value == pytest.approx(pooled.estimate.value, abs=1e-5)


def test_undefined_sites_are_left_out_and_one_site_is_not_pooled():
    pooled = pool([0.2, np.nan, 0.4], [0.1, 0.1, 0])
    assert (pooled.sites, pooled.estimate.value, pooled.tau2) == (1, None, None)
    assert "2 sites" in pooled.estimate.reason


def test_unmatched_inputs_are_refused():
    with pytest.raises(UsageError, match="each site"):
        pool([0.1, 0.2], [0.1])
