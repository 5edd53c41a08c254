"""The exit statuses."""

from enum import IntEnum

from calcore.errors import CalwatchError, DataRefused, FitError, ServerError, UsageError, WorkspaceError


class Exit(IntEnum):
    FAULT = 1
    USAGE = 2
    REFUSED = 3
    FIT_FAILED = 4
    WORKSPACE = 5
    SERVER = 6
    DOES_NOT_HOLD = 7
    INCOMPLETE = 8
    CANNOT_REPEAT = 9

    @classmethod
    def after(cls, error: CalwatchError) -> Exit:
        kinds = {UsageError: cls.USAGE, DataRefused: cls.REFUSED, FitError: cls.FIT_FAILED}
        kinds |= {WorkspaceError: cls.WORKSPACE, ServerError: cls.SERVER}
        return next((status for kind, status in kinds.items() if isinstance(error, kind)), cls.FAULT)
