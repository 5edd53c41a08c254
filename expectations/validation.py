"""Run a suite on a table. Only names and row positions come back, since the results quote cells."""

import threading
from functools import cache

import great_expectations as gx
import pandas as pd
from great_expectations.core.batch_definition import BatchDefinition
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)

from calcore.errors import CalwatchError

# Great Expectations keeps its context, and the batch in it, in globals.
_ONE_AT_A_TIME = threading.Lock()


@cache
def _batches() -> BatchDefinition[None]:
    # No site for Data Docs: they would hold cells, outside private/.
    stores = InMemoryStoreBackendDefaults(init_temp_docs_sites=False)
    config = DataContextConfig(
        store_backend_defaults=stores,
        progress_bars=ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    context = gx.get_context(config, mode="ephemeral")
    asset = context.data_sources.add_pandas("calwatch").add_dataframe_asset("table")
    return asset.add_batch_definition_whole_dataframe("whole")


def failures(suite: gx.ExpectationSuite, table: pd.DataFrame, *, rows: bool = False) -> dict[str, list[int]]:
    """The columns whose expectations fail, and with `rows` the positions at which they do."""
    with _ONE_AT_A_TIME:
        batch = _batches().get_batch({"dataframe": table})
        results = batch.validate(suite, result_format="COMPLETE" if rows else "BOOLEAN_ONLY").results
    failed = {}
    for result in results:
        assert result.expectation_config is not None
        column = result.expectation_config.kwargs.get("column", "")
        # An expectation that could not run is returned like one that failed, and says nothing of the data.
        if result.exception_info.get("raised_exception", bool(result.exception_info)):
            raise CalwatchError(f"Great Expectations could not run the {suite.name} suite on {column!r}.")
        if not result.success:
            failed[column] = result.result.get("unexpected_index_list", [])
    return failed
