"""Tell people once when something starts to need their attention."""

import asyncio
import html
import inspect
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from textwrap import shorten
from typing import Any

import httpx
from filelock import FileLock
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.blocks.webhook import Webhook
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import MissingContextError
from prefect.logging import get_logger, get_run_logger

from calcore.errors import CalwatchError, UsageError
from calcore.words import plural
from expectations.plan import Plan, load_plan
from flows.server import http_cause
from tasks.workspace.files import PUBLIC_FILE, write_whole

FOLDER = "notifications"
FORMAT = 1
TIMEOUT_SECONDS = 10
MOST_BYTES, LONGEST_TEXT = 20_000, 1_500  # Teams refuses a message of over 28 KB

News = Mapping[str, str]


@dataclass(frozen=True)
class Destination:
    plan: str
    block: str | None
    webhook_env: str | None


def notify(plan: Plan, workspace: Path, conditions: Mapping[str, str], *, complete: bool = True) -> None:
    """Send the conditions that are new. This never fails the run.

    `conditions` maps a stable key, such as "north/breach", to its plain message. They are all that hold
    now, so one that is missing has ended, and is news again if it returns. What cannot be sent is kept
    for the next call. Only a run knows of them all, so no other caller's are `complete`.
    """
    _announce(remember_destination(plan, workspace), workspace, conditions, complete=complete)


def report_crash(flow: object, flow_run: FlowRun, state: object) -> None:
    """A flow's hook for `on_crashed` and `on_failure`."""
    notify_crash(Path(flow_run.parameters["plan"]), Path(flow_run.parameters["workspace"]), flow_run.name)


def notify_crash(plan_file: Path, workspace: Path, run_name: str) -> None:
    """Say once that runs are dying. The next run that finishes ends the condition."""
    try:
        destination = remember_destination(load_plan(plan_file), workspace)
    except CalwatchError, OSError:  # a broken plan may be the very reason for the crash
        known = _read(workspace / FOLDER / "destination.json")
        destination = Destination(known.get("plan", ""), known.get("block"), known.get("webhook_env"))
    # The state's message stays out of it, since an exception's text can quote a cell.
    message = (
        f"Run {run_name} crashed or failed; its log in Prefect says why. Nothing is lost: "
        "files stay in the inbox until a run finishes. Until then, no site is being checked."
    )
    _announce(destination, workspace, {"run/crashed": message}, complete=False)


def remember_destination(plan: Plan, workspace: Path) -> Destination:
    destination = Destination(plan.name, plan.notify.block, plan.notify.webhook_env)
    path = workspace / FOLDER / "destination.json"
    if destination.block or destination.webhook_env or path.exists():
        _write(path, asdict(destination))
    return destination


def _announce(to: Destination, workspace: Path, conditions: Mapping[str, str], *, complete: bool) -> None:
    """Each channel has its own record, so that one that is down makes no other repeat itself."""
    channels = [("block", to.block, _send_to_block), ("webhook", to.webhook_env, _send_to_webhook)]
    for channel, target, send in channels:
        try:
            if target:
                record = workspace / FOLDER / f"{channel}.json"
                _tell(record, conditions, complete, partial(send, target, to.plan))
        except Exception as error:
            cause = error if isinstance(error, UsageError) else http_cause(error)
            _warn(f"The {channel} notification was not sent ({cause}). The next run will try again.")


def _tell(path: Path, conditions: Mapping[str, str], complete: bool, send: Callable[[News], None]) -> None:
    """Send what has not been said yet, in as many messages as it takes."""
    with FileLock(path.with_suffix(".lock")):
        record = _read(path)
        known, unsent = set(record.get("known", ())), dict(record.get("unsent", {}))
        unsent |= {key: text for key, text in conditions.items() if key not in known or key in unsent}
        holding = sorted(set(conditions) if complete else known | set(conditions))
        while True:
            _write(path, {"known": holding, "unsent": unsent})
            if not unsent:
                return
            news = {key: shorten(text, LONGEST_TEXT) for key, text in unsent.items()}
            sizes = accumulate(len(json.dumps([key, text, html.escape(text)])) for key, text in news.items())
            news = dict(islice(news.items(), max(1, sum(size <= MOST_BYTES for size in sizes))))
            send(news)
            unsent = {key: text for key, text in unsent.items() if key not in news}


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError, ValueError:  # better to say it all again than to fall silent
        return {}


def _write(path: Path, record: Mapping[str, object]) -> None:
    with suppress(OSError):  # a full disk is no reason to stay silent
        path.parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps({"format": FORMAT, **record}, indent=1).encode()
        write_whole(path, content, staging=path.parent, mode=PUBLIC_FILE)


def _subject(plan: str, news: News) -> str:
    """On one line, since it may become a mail header."""
    return " ".join(f"calwatch: {plural(len(set(news.values())), 'change')} in {plan}".split())


def _payload(plan: str, news: News) -> dict[str, object]:
    """Chat tools show `text`, where <, > and & would make links and mentions."""
    text = html.escape("\n".join([_subject(plan, news), *dict.fromkeys(news.values())]), quote=False)
    return {"format": FORMAT, "text": text, "plan": plan, "conditions": dict(news)}


def _send_to_webhook(variable: str, plan: str, news: News) -> None:
    url = os.environ.get(variable)
    if not url:
        raise UsageError(f"the environment variable {variable} is not set")
    httpx.post(url, json=_payload(plan, news), timeout=TIMEOUT_SECONDS).raise_for_status()


def _send_to_block(name: str, plan: str, news: News) -> None:
    try:
        block: Block = asyncio.run(Block.aload(name))
    except ValueError:
        raise UsageError(f"Prefect's server has no block {name}") from None
    if isinstance(block, Webhook):
        response: httpx.Response = asyncio.run(block.call(_payload(plan, news)))
        response.raise_for_status()
    elif isinstance(block, NotificationBlock):
        with block.raise_on_failure():
            sending = block.notify("\n".join(dict.fromkeys(news.values())), subject=_subject(plan, news))
            if inspect.iscoroutine(sending):  # blocks differ in this
                asyncio.run(sending)
    else:
        raise UsageError(f"{name} is neither a notification block nor a webhook")


def _warn(message: str) -> None:
    try:
        get_run_logger().warning(message)
    except MissingContextError:
        get_logger("calwatch").warning(message)
