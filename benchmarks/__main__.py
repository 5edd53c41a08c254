"""Run the named suites, or all of them, and print their figures as Markdown tables."""

import importlib
import math
import pkgutil
import sys

import benchmarks
from benchmarks.harness import Figure


def line(figure: Figure) -> str:
    ours, peer = figure.ours, figure.peer
    compared = f"{peer.seconds:.3g} | {peer.seconds / ours.seconds:,.2f}" if peer else " | "
    verdict = {True: "met", False: "**missed**", None: ""}[figure.met]
    peak = "" if math.isnan(ours.peak_mb) else f"{ours.peak_mb:,.0f}"
    return f"| {figure.name} | {ours.seconds:.3g} | {peak} | {compared} | {figure.target} | {verdict} |"


def main(names: list[str]) -> None:
    found = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
    for name in names or [name.removeprefix("suite_") for name in found if name.startswith("suite_")]:
        print(f"\n### {name}\n\n| What | Seconds | Peak MB | Peer's seconds | Ratio | Target | |")
        print("|---|--:|--:|--:|--:|---|---|")
        for figure in importlib.import_module(f"benchmarks.suite_{name}").figures():
            print(line(figure), flush=True)


main(sys.argv[1:])
