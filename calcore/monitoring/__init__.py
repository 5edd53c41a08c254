"""Nightly monitoring that bounds false signals, and the updates that follow a breach."""

from calcore.monitoring.discrimination import lost_discrimination as lost_discrimination
from calcore.monitoring.findings import (
    SubgroupFinding as SubgroupFinding,
    monitor_subgroups as monitor_subgroups,
    site_findings as site_findings,
)
from calcore.monitoring.impact import ReleaseImpact as ReleaseImpact, release_impact as release_impact
from calcore.monitoring.ladder import fit_ladder as fit_ladder
from calcore.monitoring.network import (
    NetworkState as NetworkState,
    borrow as borrow,
    step_network as step_network,
)
from calcore.monitoring.nightly import Monitoring as Monitoring, monitor as monitor
from calcore.monitoring.pooled import watch_network as watch_network
from calcore.monitoring.proposal import Borrowed as Borrowed, Proposal as Proposal, Provisional as Provisional
from calcore.monitoring.rows import Rows as Rows
from calcore.monitoring.site import (
    Decision as Decision,
    SiteState as SiteState,
    review as review,
    step as step,
)
from calcore.monitoring.updates import Update as Update
from calcore.monitoring.watch import Rules as Rules, Watch as Watch
