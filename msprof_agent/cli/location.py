"""Where a command finds its captures: at an aggregator, or in a store on this machine.

The HTTP client and each part of the local machinery take long to import, and a command needs only one of
them. So each is imported here, at the moment when it is chosen.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from msprof_agent.cli.output import progress
from msprof_agent.logs import configure_logs
from msprof_agent.settings import DEFAULT_SERVER, AggregatorSettings, load, read_secret

if TYPE_CHECKING:
    from msprof_agent.local import LocalStore
    from msprof_agent.remote import Remote
    from msprof_agent.reports.capture_service import CaptureService
    from msprof_agent.reports.report_service import ReportService
    from msprof_agent.web.service import PageService


@dataclass(frozen=True)
class Server:
    """What the options say of an aggregator."""

    url: str | None
    token_file: Path | None
    tls_ca: Path | None

    def remote(self) -> Remote:
        from msprof_agent.remote import Remote

        return Remote(self.url or DEFAULT_SERVER, read_secret(self.token_file), self.tls_ca, progress)


@dataclass(frozen=True)
class Location:
    """An aggregator or a store. Each method returns the service that does one kind of work there."""

    server: Server | None
    """It is None if the store is to be used."""
    store: Path | None

    def store_service(self) -> Remote | LocalStore:
        """Return what lists, imports, rebuilds and deletes captures, and gives their status."""
        if self.server:
            return self.server.remote()
        from msprof_agent.local import LocalStore

        return LocalStore(self._settings(), progress=progress, prepare_logs=configure_logs)

    def report_service(self) -> Remote | ReportService:
        if self.server:
            return self.server.remote()
        from msprof_agent.reports.report_service import ReportService

        return ReportService(self._settings(), progress=progress, prepare_logs=configure_logs)

    def capture_service(self) -> Remote | CaptureService:
        """Return what also answers `whatif`, `diff`, `query` and `export`."""
        if self.server:
            return self.server.remote()
        from msprof_agent.reports.capture_service import CaptureService

        return CaptureService(self._settings(), progress=progress, prepare_logs=configure_logs)

    def page_service(self) -> Remote | PageService:
        if self.server:
            return self.server.remote()
        from msprof_agent.web.service import PageService

        return PageService(self._settings(), progress=progress, prepare_logs=configure_logs)

    def _settings(self) -> AggregatorSettings:
        return load(AggregatorSettings, flags={"store": self.store})


def default_location(server: Server, *, may_create_store: bool) -> Location:
    """Return the default aggregator if it answers, and otherwise the default store."""
    from msprof_agent.http_client import Unreachable

    store = load(AggregatorSettings).store
    try:
        server.remote().health()
    except Unreachable as error:
        if not (may_create_store or store.exists()):
            raise Unreachable(f"{error}; or give --store") from None
        click.echo(f"no aggregator at {DEFAULT_SERVER}, so using the store {store}", err=True)
        return Location(None, store)
    return Location(server, None)
