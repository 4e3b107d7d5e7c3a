"""Wires the aggregator's parts together."""

import resource
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import structlog
from aiohttp import web

from msprof_agent import __version__, clock
from msprof_agent.aggregator.api import Api
from msprof_agent.aggregator.controller import Controller
from msprof_agent.aggregator.decoding import Decoding
from msprof_agent.aggregator.fleet import Fleet
from msprof_agent.aggregator.housekeeping import Housekeeping
from msprof_agent.aggregator.journal_writer import JournalWriter
from msprof_agent.aggregator.plans import Plans
from msprof_agent.aggregator.receiver import Receiver
from msprof_agent.aggregator.watching.captures import SlowdownCaptures
from msprof_agent.aggregator.watching.service import Watching
from msprof_agent.disk.folders import locked
from msprof_agent.errors import Error
from msprof_agent.net import Address, server_tls
from msprof_agent.protocol.alerts import WatchedJob
from msprof_agent.service import notify, together
from msprof_agent.settings import AggregatorSettings
from msprof_agent.store.ingest import Round
from msprof_agent.store.layout import Store
from msprof_agent.store.processes import preload
from msprof_agent.web.service import PageService

log = structlog.get_logger()


async def run_aggregator(settings: AggregatorSettings) -> None:
    preload(PageService.__module__)
    store = Store.open(settings.store, create=True)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65_536), most_files))

    def applied(done: Round) -> None:
        for key in done.changed:
            decoding.request(key)
        for node, want in done.wants:
            receiver.answer(node, want)

    def watched_jobs() -> list[WatchedJob]:
        return watching.watcher.jobs()

    async with AsyncExitStack() as stack:
        stack.enter_context(locked(store.root, "another aggregator; stop it, or choose another store"))
        service = PageService(settings, listening_since=clock.now())
        fleet = Fleet(settings)
        plans = Plans(store, fleet.online)
        journal_writer = JournalWriter(store, settings.store_limit, applied)
        controller = Controller(store, fleet, plans, journal_writer.tombstones, watched_jobs)
        receiver = Receiver(settings, journal_writer)
        decoding = Decoding(settings, store)
        housekeeping = Housekeeping(settings, service, journal_writer, decoding, plans)
        watching = Watching(settings, store.disk, SlowdownCaptures(controller, service, decoding))
        api = Api(
            settings,
            store,
            service,
            fleet,
            controller,
            receiver,
            journal_writer,
            decoding,
            housekeeping,
            watching,
        )
        if settings.broker is None:
            await stack.enter_async_context(_embedded_broker(settings.embedded_broker))
        await receiver.open()
        await stack.enter_async_context(_http_server(api.application(), settings))
        notify("READY=1")
        page = f"{'https' if settings.tls_cert else 'http'}://{settings.http}/"
        log.info(
            "aggregator ready",
            page=page,
            data=str(settings.listen),
            store=str(store.root),
            version=__version__,
        )
        await together(
            receiver.run(),
            journal_writer.keep_synced(receiver.acknowledge),
            journal_writer.keep_applied(),
            decoding.run(journal_writer.recovered),
            fleet.run(plans.on_command, plans.on_reply),
            controller.run(),
            watching.run(),
            housekeeping.keep_bounds(),
            housekeeping.keep_shared(),
        )


@asynccontextmanager
async def _http_server(app: web.Application, settings: AggregatorSettings) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    tls = server_tls(settings.tls_cert, settings.tls_key_file)
    try:
        await web.TCPSite(runner, settings.http.host, settings.http.port, ssl_context=tls).start()
    except OSError as error:
        raise Error(
            f"cannot listen on {settings.http}: {error.strerror}; choose another with --http"
        ) from None
    try:
        yield
    finally:
        await runner.cleanup()


@asynccontextmanager
async def _embedded_broker(address: Address) -> AsyncIterator[None]:
    from amqtt.broker import Broker
    from amqtt.errors import BrokerError

    plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    broker = Broker({"listeners": {"default": {"type": "tcp", "bind": str(address)}}, "plugins": plugins})
    try:
        await broker.start()
    except BrokerError:
        raise Error(
            f"cannot run the embedded broker on {address}; if a broker runs there, use --broker mqtt://{address}"
        ) from None
    try:
        yield
    finally:
        await broker.shutdown()
