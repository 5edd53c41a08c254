"""The flow as a worker runs it. Nobody is watching, so a run that dies says so."""

from flows.notify import report_crash
from flows.pipeline import calibration_run as attended_run

calibration_run = attended_run.with_options(on_crashed=[report_crash], on_failure=[report_crash])
