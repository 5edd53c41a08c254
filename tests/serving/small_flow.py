"""A flow with next to no work, run as a command runs the real one: small_flow.py WORKSPACE [OPTION...].

`hold` waits inside the flow until standard input closes. `dask` puts the tasks on Dask.
`blocks=URL` saves notification blocks that point at that URL, and notifies through each.
"""

import os
import sys
from pathlib import Path

from expectations.plan import parse_plan
from flows.server import prefect_session

TASKS = 40
PLAN = """\
name: Chest pain
extract: {id: id}
outcome: {column: event}
model: {risk_column: risk}
decision: {threshold: 0.1}
"""


def notify_through_blocks(workspace, url):
    from prefect.blocks.notifications import CustomWebhookNotificationBlock
    from prefect.blocks.webhook import Webhook

    from flows.notify import notify

    Webhook(url=url).save("ward")
    message = {"subject": "{{subject}}", "body": "{{body}}"}
    CustomWebhookNotificationBlock(name="ward", url=url, json_data=message).save("ward")
    for block in ("webhook/ward", "webhook/absent", "custom-webhook/ward", "custom-webhook/ward"):
        notify(parse_plan(PLAN + f"notify: {{block: {block}}}"), workspace, {block: f"By {block}."})


def main(workspace, options):
    with prefect_session(workspace) as session:
        from prefect import flow, get_run_logger, task

        from flows.runner import task_runner

        @task
        def step(number):
            get_run_logger().info("line %d", number)
            return os.getpid()

        @flow
        def small():
            plan = parse_plan(PLAN + ("parallel: {runner: dask, workers: 2}" if "dask" in options else ""))
            with task_runner(plan, workspace) as runner:
                processes = set(runner.map(step, {"number": range(TASKS)}).result())
                print("Elsewhere:", os.getpid() not in processes, flush=True)
                if "hold" in options:
                    print("Holding", os.environ["PREFECT_API_URL"], flush=True)
                    sys.stdin.read()
            if "blocks" in options:
                notify_through_blocks(workspace, options["blocks"])

        session.wait()
        small()


if __name__ == "__main__":
    main(Path(sys.argv[1]), dict(word.partition("=")[::2] for word in sys.argv[2:]))
