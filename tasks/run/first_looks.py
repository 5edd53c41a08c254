"""After a replay, find again whether a breach that a first look found still stands.

All other evidence is a function of today's rows. This alone depends on the runs in between.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tasks.results.evidence import evidence_of
from tasks.run.decision import site_state
from tasks.run.network import watched
from tasks.run.sites import Network, select
from tasks.workspace.sites import SiteRecord


def look_again(network: Network) -> Network:
    state, counted_in, replay = network.state, network.intake.counted_in, network.record.replay
    if not (replay and replay.changed):
        return network
    runs = {site: np.unique(it[np.isfinite(it)]) for site, it in counted_in.items() if site in state.watched}
    runs = {site: it for site, it in runs.items() if len(it)}
    uncorrected = [site for site in runs if not state.is_corrected(site)]

    def after(run: float, sites: Mapping[str, SiteRecord]) -> Network:
        looks = {
            name: it.but(feed=it.feed.but(one_look=bool((runs[name][1:] > run).all())))
            for name, it in sites.items()
        }
        ledgers = {name: network.ledgers[name][counted_in[name] <= run] for name in sites}
        return replace(network, state=state.but(sites=looks), ledgers=ledgers)

    sites = dict(state.sites)
    # A first look also depends on how many sites shared it.
    among = {name: it.feed.among for name, it in network.intake.job.state.sites.items()}
    for name in (it for it in uncorrected if it in replay.changed or among.get(it) != sites[it].feed.among):
        for run in runs[name][:-1]:
            site = select(after(run, {name: sites[name].but(proposal=None)}), name)
            evidence = evidence_of(site_state(site).watch, site.in_use.model.id, site.cohort, site.run_id)
            # Only the verdict is wanted, and figures that were never published must not become so.
            sites[name] = sites[name].but(
                evidence=sites[name].evidence.but(verdict=evidence.verdict, rule=evidence.rule)
            )
            if not evidence.stands_from_first_look:
                break
    every = np.unique(np.concatenate([[], *runs.values()]))
    nightly = min((it[1] for it in runs.values() if len(it) > 1), default=np.inf)
    for run in every[max(every.searchsorted(nightly) - 1, 0) : -1] if len(uncorrected) == len(runs) else ():
        then = after(run, {name: sites[name] for name, it in runs.items() if it[0] <= run})
        if len(then.state.sites) > 1:
            state = state.but(network=watched(then, then.state, network.models)[1])
        if not (state.network and state.network.stands_from_first_look):
            break
    return replace(network, state=state.but(sites=sites))
