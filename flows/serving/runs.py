"""What the service asks of Prefect's API about runs."""

from datetime import UTC, datetime

import anyio
import httpx
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun, State
from prefect.client.schemas.sorting import FlowRunSort
from prefect.events import Event
from prefect.logging import get_logger
from prefect.states import Cancelled

from flows.serving.deployments import Deployments

RUN_APPEARS_SECONDS = 30


async def announce(client: PrefectClient, deployments: Deployments, files: int) -> bool:
    """See to it that a run is on its way to the inbox, and say whether one is.

    Events can be lost without a word, so only the run itself counts as an answer.
    """
    names, trigger = [deployments.on_arrival["name"]], deployments.trigger
    event = Event(event=trigger["expect"][0], resource=trigger["match"], payload={"files": files})
    try:
        known = {run.id for run in await _newest(client, names)}
        if await _newest(client, names, "SCHEDULED", "PENDING"):
            return True
        await client.request("POST", "/events", json=[event.model_dump(mode="json")])
        with anyio.fail_after(RUN_APPEARS_SECONDS):
            while known.issuperset(run.id for run in await _newest(client, names)):
                await anyio.sleep(0.2)
    except (httpx.HTTPError, TimeoutError) as error:
        get_logger("calwatch").warning("No run started for the inbox (%s); retrying.", type(error).__name__)
        return False
    return True


async def end_unfinished(
    client: PrefectClient, deployments: list[str] | None, state: State, before: datetime | None = None
) -> list[FlowRun]:
    """Give a last state to the runs that began and never ended. Prefect would show them running for ever."""
    return await _end(client, await _newest(client, deployments, "PENDING", "RUNNING", before=before), state)


async def cancel_overdue(client: PrefectClient, deployment: str) -> list[FlowRun]:
    """Cancel the runs that fell due while no worker was there. Prefect would start every one."""
    overdue = await _newest(client, [deployment], "SCHEDULED", before=datetime.now(UTC))
    return await _end(client, overdue, Cancelled(message="Fell due while the service was down."))


async def start_now(client: PrefectClient, deployment: str) -> None:
    for found in await client.read_deployments(deployment_filter=_named([deployment])):
        await client.create_flow_run_from_deployment(found.id)


async def _end(client: PrefectClient, runs: list[FlowRun], state: State) -> list[FlowRun]:
    for run in runs:
        await client.set_flow_run_state(run.id, state.fresh_copy(), force=True)
    return runs


async def _newest(
    client: PrefectClient, deployments: list[str] | None, *states: str, before: datetime | None = None
) -> list[FlowRun]:
    conditions = {"state": {"type": {"any_": states or None}}, "expected_start_time": {"before_": before}}
    return await client.read_flow_runs(
        deployment_filter=_named(deployments) if deployments else None,
        flow_run_filter=FlowRunFilter.model_validate(conditions),
        sort=FlowRunSort.EXPECTED_START_TIME_DESC,
        limit=50,
    )


def _named(deployments: list[str]) -> DeploymentFilter:
    return DeploymentFilter.model_validate({"name": {"any_": deployments}})
