"""The flow as a worker runs it. Nobody is watching, so a run that dies says so."""

from flows import pipeline
from flows.notify import report_crash

calibration_run = pipeline.calibration_run.with_options(on_crashed=[report_crash], on_failure=[report_crash])
