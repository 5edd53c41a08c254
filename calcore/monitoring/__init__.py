"""Nightly monitoring that bounds false signals, and the updates that follow a breach."""

from calcore.monitoring.impact import ReleaseImpact as ReleaseImpact, release_impact as release_impact
from calcore.monitoring.ladder import fit_ladder as fit_ladder
from calcore.monitoring.proposal import Proposal as Proposal, Provisional as Provisional
from calcore.monitoring.rows import Rows as Rows
from calcore.monitoring.site import (
    Decision as Decision,
    SiteState as SiteState,
    review as review,
    step as step,
)
from calcore.monitoring.subgroups import (
    SubgroupFinding as SubgroupFinding,
    monitor_subgroups as monitor_subgroups,
)
from calcore.monitoring.updates import Update as Update
from calcore.monitoring.watch import (
    Monitoring as Monitoring,
    Rules as Rules,
    Watch as Watch,
    monitor as monitor,
)
