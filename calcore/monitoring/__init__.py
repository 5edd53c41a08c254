"""Nightly monitoring that bounds false signals, and the updates that follow a breach."""

from calcore.monitoring.impact import ReleaseImpact, release_impact
from calcore.monitoring.ladder import fit_ladder
from calcore.monitoring.proposal import Proposal, Provisional
from calcore.monitoring.rows import Rows
from calcore.monitoring.site import Decision, SiteState, review, step
from calcore.monitoring.subgroups import SubgroupFinding, monitor_subgroups
from calcore.monitoring.updates import Update
from calcore.monitoring.watch import Monitoring, Rules, Watch, monitor

__all__ = [
    "Decision",
    "Monitoring",
    "Proposal",
    "Provisional",
    "ReleaseImpact",
    "Rows",
    "Rules",
    "SiteState",
    "SubgroupFinding",
    "Update",
    "Watch",
    "fit_ladder",
    "monitor",
    "monitor_subgroups",
    "release_impact",
    "review",
    "step",
]
