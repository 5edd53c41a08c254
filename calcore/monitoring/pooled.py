"""Evidence on all the sites together, and whether they share a fault."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from calcore.inputs import Floats
from calcore.monitoring.counting import PERIOD, gains
from calcore.monitoring.evidence import YEAR
from calcore.monitoring.rows import Rows, joined, newest_night
from calcore.monitoring.seasons import SHORTEST_SEASON
from calcore.monitoring.watch import AS_GIVEN, Rules, Watch

# The evidence is of the last year. The year before that tells a season from a change.
NIGHTS_NEEDED = 2 * YEAR + SHORTEST_SEASON
# So that most sites have censoring weights of their own in each of the network's periods.
PERIOD_FOR_A_SITE = 20


def pooled_rows(rows: Rows, site: int, coefficients: Floats, change: Floats | None = None) -> Rows:
    """A site's rows as the network holds them. The design is 1, or else `change`, and the log-odds."""
    design = np.column_stack([np.ones(len(rows)) if change is None else change, rows.design @ coefficients])
    return Rows(rows.cohort.at_site(site), rows.night, design, np.full(len(rows), site), None, rows.treated)


def watch_network(
    sites: Sequence[Watch], rules: Rules, *, once: bool = False, breached_once: bool = False
) -> Watch:
    """Every site's rows together, each under the version in use there. A row's `index` is its site's."""
    newest = newest_night([part for it in sites for part in it.parts])
    start, met, past = newest - YEAR + 1, [], []
    for number, site in enumerate(sites):
        rows = pooled_rows(
            site.rows_since(None if once else newest - NIGHTS_NEEDED), number, site.coefficients
        )
        met.append(rows if once else rows.since(start))
        if not once:
            past.append(rows.take(rows.night < start))
            past += [
                pooled_rows(it.since(newest - NIGHTS_NEEDED), number, site.coefficients) for it in site.past
            ]
    rules = replace(rules, can_refit=False, period=max(PERIOD, PERIOD_FOR_A_SITE * len(sites)))
    blank = Watch(AS_GIVEN, rules, once, breached_once, past=(joined(past),) if past else ())
    return blank.extended(joined(met), rules)


def shares_a_fault(network: Watch) -> bool:
    """Whether the network is in breach, and still is without the two sites that show the fault most."""
    if not network.in_breach:
        return False
    rows, look = network.rows_since_change, network.since_change
    line = (
        [look.joint_intercept.value, look.slope.value] if look.fault != "level" else [look.intercept.value, 1]
    )
    fitted = rows.design @ np.nan_to_num(np.array(line, dtype=float), nan=1 if look.understates else -1)
    worst = np.bincount(
        rows.index, gains(rows.outcome, rows.design[:, 1], fitted) * rows.cohort.weights
    ).argsort()[-2:]
    rest = network.look(rows.take(~np.isin(rows.index, worst)))
    level = rest.intercept_breached and rest.understates == look.understates
    return level or (rest.slope_breached and look.slope_outside)
