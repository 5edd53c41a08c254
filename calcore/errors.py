"""Errors that users are meant to read. Their messages never quote a patient's values."""


class CalwatchError(Exception):
    """Base of every error whose message is safe to show, log and store."""


class UsageError(CalwatchError, ValueError):
    """A call, option or plan is wrong."""


class DataRefused(CalwatchError, ValueError):
    """The data cannot be used as it is."""


class Unavailable(DataRefused):
    """The data could not be reached, for a reason that may pass."""


class InvalidPredictions(DataRefused):
    """Outcomes or risks are not what a statistic needs."""


class Unfollowed(InvalidPredictions):
    """No row has a weight, as when too few patients are followed to the horizon."""


class FitError(CalwatchError):
    """A model could not be fitted."""


class WorkspaceError(CalwatchError):
    """The workspace cannot be read or written."""


class ServerError(CalwatchError):
    """Prefect's server did not start, or stopped."""
