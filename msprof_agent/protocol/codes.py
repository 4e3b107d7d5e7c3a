"""`ProfErrorCode`, and the refusal that carries one."""

from enum import IntEnum

from msprof_agent.errors import UsageError


class Code(IntEnum):
    """The profiler's own error codes, which replies use."""

    NONE = 0
    PARAM_INVALID = 1
    REPEAT_INIT = 2
    CONFIG_INVALID = 3
    DIR_NO_ACCESS = 4
    FAILURE = 5
    NOT_INITED = 6
    DEVICE_INVALID = 7
    UNSUPPORTED = 8
    REPEAT_START = 9
    NOT_STARTED = 10

    @property
    def label(self) -> str:
        return f"PROF_ERROR_{self.name}"


class Refusal(UsageError):
    """A command that is not obeyed, and so changes nothing."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code
