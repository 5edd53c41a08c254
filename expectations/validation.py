"""Run a suite on a table. Only positions and our own details come back, since the results quote cells."""

import threading
from functools import cache
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types import base
from great_expectations.expectations.expectation import Expectation

# Great Expectations keeps its context, and the batch in it, in globals.
_ONE_AT_A_TIME = threading.Lock()
LARGE = 500_000
POSITIONS = {"result_format": "COMPLETE", "partial_unexpected_count": 0}
POSITIONS |= {"exclude_unexpected_values": True, "return_unexpected_index_query": False}


@cache
def _batches() -> Any:
    # No site for Data Docs: they would hold cells, outside private/.
    stores = base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False)
    quiet: Any = {"progress_bars": base.ProgressBarsConfig(globally=False), "analytics_enabled": False}
    config = base.DataContextConfig(store_backend_defaults=stores, **quiet)
    context = gx.get_context(config, mode="ephemeral")
    asset = context.data_sources.add_pandas("calwatch").add_dataframe_asset("table")
    return asset.add_batch_definition_whole_dataframe("whole")


def unexpected_rows(suite: gx.ExpectationSuite, table: pd.DataFrame, **parameters: Any) -> list[list[int]]:
    """For each of the suite's expectations, the positions of the rows that fail it."""
    # Listing the rows costs twice as much, so it is asked only of the expectations that fail.
    passed = [it.success for it in _validate(suite.expectations, table, "BOOLEAN_ONLY", **parameters)]
    failed = [it for it, success in zip(suite.expectations, passed, strict=True) if not success]
    found = iter(_validate(failed, table, POSITIONS, **parameters) if failed else ())
    return [[] if success else next(found).result["unexpected_index_list"] for success in passed]


def details(suite: gx.ExpectationSuite, table: pd.DataFrame) -> list[Any]:
    return [part for it in _validate(suite.expectations, table, "BASIC") for part in it.result["details"]]


def _validate(expectations: list[Expectation], table: pd.DataFrame, form: Any, **given: Any) -> list[Any]:
    """The results, put back in the expectations' order."""
    numbered = [it.copy(update={"meta": {"at": at}}) for at, it in enumerate(expectations)]
    with _ONE_AT_A_TIME:
        batch, suite = _batches().get_batch({"dataframe": table}), gx.ExpectationSuite("gate", numbered)
        results = batch.validate(suite, result_format=form, expectation_parameters=given).results
        if len(table) > LARGE:  # a context keeps its last table, until another takes its place
            _batches.cache_clear()
            _batches()
    for result in results:
        # An expectation that could not run is returned like one that failed, and says nothing of the data.
        if result.exception_info.get("raised_exception", bool(result.exception_info)):
            raise RuntimeError(result.exception_info)
    return sorted(results, key=lambda result: result.expectation_config.meta["at"])
