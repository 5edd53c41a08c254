"""Errors that users are meant to read. Their messages never quote a patient's values."""


class CalwatchError(Exception):
    """Base of every error whose message is safe to show, log and store."""


class UsageError(CalwatchError, ValueError):
    """A call, option or plan is wrong."""


class DataRefused(CalwatchError, ValueError):
    """The data cannot be used as it is."""


class InvalidPredictions(DataRefused):
    """Outcomes or risks are not what a statistic needs."""


class FitError(CalwatchError):
    """A model could not be fitted."""
