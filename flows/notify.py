"""Tell people once when something starts to need their attention."""

import asyncio
import html
import json
import os
from collections.abc import Mapping
from pathlib import Path

import httpx
from filelock import FileLock
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.blocks.webhook import Webhook
from prefect.exceptions import MissingContextError
from prefect.logging import get_logger, get_run_logger
from prefect.utilities.asyncutils import run_coro_as_sync

from calcore.errors import UsageError
from expectations.plan import Plan

FORMAT = 1
TIMEOUT_SECONDS = 10


def notify(plan: Plan, workspace: Path, conditions: Mapping[str, str], *, complete: bool = True) -> None:
    """Send the conditions that are new, as one message. This never fails the run.

    `conditions` maps a stable key, such as "north/breach", to its plain message. They are all that hold
    now, so one that is missing has ended, and is news again if it returns. A run that crashed cannot
    know the others, and passes `complete=False`. What cannot be sent is kept for the next call.
    """
    channels = {"block": plan.notify.block, "webhook": plan.notify.webhook_env}
    for channel, target in channels.items():
        if not target:
            continue
        try:
            _update(workspace / "notifications" / f"{channel}.json", plan, conditions, complete)
        except Exception as error:
            _warn(
                f"The {channel} notification was not sent, and the next run will try again: {_cause(error)}"
            )


def _update(path: Path, plan: Plan, conditions: Mapping[str, str], complete: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        known, unsent = _load(path)
        unsent |= {key: text for key, text in conditions.items() if key not in known or key in unsent}
        known = set(conditions) if complete else known | set(conditions)
        _save(path, known, unsent)
        if unsent:
            send = _send_to_block if path.stem == "block" else _send_to_webhook
            send(plan, unsent)
            _save(path, known, {})


def _load(path: Path) -> tuple[set[str], dict[str, str]]:
    try:
        state = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):  # better to say it all again than to fall silent
        return set(), {}
    return set(state["known"]), state["unsent"]


def _save(path: Path, known: set[str], unsent: dict[str, str]) -> None:
    staged = path.with_suffix(".new")
    staged.write_text(json.dumps({"format": FORMAT, "known": sorted(known), "unsent": unsent}, indent=1))
    staged.replace(path)


def _subject(plan: Plan, news: Mapping[str, str]) -> str:
    return (
        f"calwatch: {len(news)} {'change' if len(news) == 1 else 'changes'} in {' '.join(plan.name.split())}"
    )


def _payload(plan: Plan, news: Mapping[str, str]) -> dict[str, object]:
    """Slack, Teams and Mattermost show `text`, where <, > and & would make links and mentions."""
    text = html.escape("\n".join([_subject(plan, news), *news.values()]), quote=False)
    return {"format": FORMAT, "text": text, "plan": plan.name, "conditions": dict(news)}


def _send_to_webhook(plan: Plan, news: Mapping[str, str]) -> None:
    url = os.environ.get(plan.notify.webhook_env or "")
    if not url:
        raise UsageError(f"the environment variable {plan.notify.webhook_env} is not set.")
    httpx.post(url, json=_payload(plan, news), timeout=TIMEOUT_SECONDS).raise_for_status()


def _send_to_block(plan: Plan, news: Mapping[str, str]) -> None:
    run_coro_as_sync(asyncio.wait_for(_call_block(plan, news), 3 * TIMEOUT_SECONDS))


async def _call_block(plan: Plan, news: Mapping[str, str]) -> None:
    try:
        block = await Block.aload(plan.notify.block or "")
    except ValueError:
        raise UsageError(f"Prefect's server has no block {plan.notify.block}.") from None
    if isinstance(block, Webhook):
        (await block.call(_payload(plan, news))).raise_for_status()
    elif isinstance(block, NotificationBlock):
        with block.raise_on_failure():
            await block.notify("\n".join(news.values()), subject=_subject(plan, news))
    else:
        raise UsageError(f"{plan.notify.block} is neither a notification block nor a webhook.")


def _cause(error: Exception) -> str:
    """Libraries quote the URL in their errors, and a webhook's URL is its password."""
    if isinstance(error, httpx.HTTPStatusError):
        return f"the receiver answered with status {error.response.status_code}."
    return str(error) if isinstance(error, UsageError) else f"{type(error).__name__}."


def _warn(message: str) -> None:
    try:
        get_run_logger().warning(message)
    except MissingContextError:
        get_logger("calwatch").warning(message)
