"""How a check can end."""

from typing import Literal

import msgspec

from msprof_agent.errors import Error


class Unadvisable(Error):
    """The set-up works, but not as it should. `doctor` prints this as a warning."""


class CheckResult(msgspec.Struct):
    """One line of `doctor`'s answer."""

    check: str
    outcome: Literal["ok", "warning", "failed"]
    detail: str

    @property
    def line(self) -> str:
        return f"{self.outcome:<8}{self.check}: {self.detail}"
