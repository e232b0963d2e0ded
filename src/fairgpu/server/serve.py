"""`fairgpu serve`: starts the server's parts in order, and stops them in reverse.

On PostgreSQL every server begins as a standby, and opens the store and the executor only once it holds the lease.
"""

import gc
import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fairgpu import web
from fairgpu.api import identity
from fairgpu.api.app import create_app
from fairgpu.api.bridge import as_is
from fairgpu.api.identity import user_name
from fairgpu.api.routes.status import standby_app
from fairgpu.budgets import changes as budgets
from fairgpu.budgets.settings import weak_minimums
from fairgpu.budgets.state import Budgets
from fairgpu.budgets.wording import differences
from fairgpu.config import Config, load_config
from fairgpu.controller import governed
from fairgpu.controller.controller import Controller
from fairgpu.controller.file_cleaner import Cleaner
from fairgpu.core.budgets import BudgetTree
from fairgpu.errors import BadInput, FairgpuError, Unavailable
from fairgpu.executors.local.launcher_client import Launcher
from fairgpu.executors.local.state_folder import ID
from fairgpu.health.commands import find_programs
from fairgpu.health.step import Health
from fairgpu.server import home as state_folder
from fairgpu.server import http_server, mounts, sites
from fairgpu.server.home import Guard
from fairgpu.server.http_server import HttpServer
from fairgpu.server.logs import log_to_stderr
from fairgpu.server.port import Port
from fairgpu.server.welcome import welcome
from fairgpu.state.clock import Clock
from fairgpu.state.jobs import gc_paused
from fairgpu.store.reading import last_site
from fairgpu.store.store import Deposed, Store
from fairgpu.telemetry.kernel_log import KernelLog

if TYPE_CHECKING:
    from fairgpu.store.lease import Lease

log = logging.getLogger("fairgpu")


@dataclass(frozen=True, slots=True)
class Options:
    home: Path
    config: Path | None
    fake_gpus: int | None
    kubeconfig: Path | None
    database: str | None  # None means SQLite, in the state folder.
    port: Port | None
    abandon: bool
    launcher: Launcher | None  # Only a multi-user server has one.
    share_account: bool = False  # Other people's tokens may run jobs as the server's user.
    gpus: str | None = None  # These are the GPUs to manage.
    slurm: bool = False
    kernel_log: KernelLog | None = None  # A multi-user server opened it while it was root.


def serve(options: Options) -> None:
    _Server(options).run()
    log.info("stopped; running jobs carry on, and the next server takes them over")


class _Server:
    def __init__(self, options: Options) -> None:
        self._options, self._home, self._port = options, options.home, options.port
        self._settings = settings = load_config(options.config) if options.config else Config()
        find_programs(settings.health)
        self._place = sites.choose(
            options.fake_gpus, options.kubeconfig, options.launcher, options.gpus, settings, options.slurm
        )
        self._multi_user = options.launcher is not None
        self._shared = self._multi_user or options.slurm  # Every Unix user may connect.
        if self._shared:
            identity.check_proxy(settings.sign_in)
        self._file = options.home / "fairgpu.db"
        if not options.database and (kind := mounts.network_kind(self._file)):
            raise BadInput(
                f"{self._file} is on {kind}, a network file system, where SQLite can lose or corrupt data. "
                + mounts.remedy(self._home)
            )
        http_server.raise_open_file_limit()
        self._stack = ExitStack()
        self._guard = Guard(self._stack)
        self._stopping = False

    def run(self) -> None:
        log_to_stderr()
        with self._stack as stack:
            url = self._options.database
            lease = stack.enter_context(closing(_lease(url))) if url else None
            stack.enter_context(state_folder.locked(self._home, lease.id if lease else None, self._multi_user))
            if self._options.slurm:
                state_folder.share_socket(self._home)
            self._site = self._place.site(self._home)
            if isinstance(self._place, sites.Machine):
                self._guard.watch(self._home / ID, f"the state folder {self._home}")
            if self._port:
                self._port.open()
                stack.callback(self._port.close)
            # uvicorn raises these again after it has shut down.
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) is not signal.SIG_IGN:
                    signal.signal(number, self._stop)

            controller = self._follow(lease) if lease else self._lead_alone()
            if controller is None:
                self._check_launcher()
                return
            unix = stack.enter_context(state_folder.unix_socket(self._home, leader=True, shared=self._shared))
            fake = self._options.fake_gpus is not None
            if fake:
                log.warning("the GPUs are fake: jobs really run, but no device is behind CUDA_VISIBLE_DEVICES")
            gpus = controller.read(lambda lab: [node.capacity.gpus for node in lab.nodes.values()]).result()
            self._announce("ready", nodes=len(gpus), gpus=sum(gpus))
            address = self._port.url if self._port else None
            app = create_app(
                controller, fake, self._settings.sign_in, address, self._multi_user, self._options.share_account
            )
            app.state.telemetry = self._settings.telemetry
            web.install(app)
            if app.state.slurm:
                welcome(app.state.slurm.status, self._home, self._port is not None)
            HttpServer(app, unix, self._port, lambda: self._must_stop() or bool(lease and lease.lost)).run()
            self._check_launcher()
        if controller.failure:
            raise controller.failure
        if lease and lease.lost:
            raise Deposed

    def _must_stop(self) -> bool:
        return self._stopping or bool(self._options.launcher and self._options.launcher.lost)

    def _check_launcher(self) -> None:
        if self._must_stop() and not self._stopping:
            raise FairgpuError("the launcher died, and only root can start one: restart the server. Jobs carry on")

    def _stop(self, *_: object) -> None:
        self._stopping = True

    def _announce(self, event: str, **fields: object) -> None:
        log.info(event, extra={"fields": {**fields, "home": self._home, "url": self._port and self._port.url}})

    def _lead_alone(self) -> Controller:
        try:
            store = self._stack.enter_context(self._guard.sqlite_store(self._file))
        except Unavailable as error:
            remedy = f"Check that the disk of {self._file} has room, or restore it from a backup"
            raise Unavailable(f"{error}. {remedy}") from None
        return self._lead(store)

    def _follow(self, lease: "Lease") -> Controller | None:
        """Stand by until this server holds the lease. Return None if it is told to stop first."""

        def check_site() -> None:
            if not self._options.abandon:
                sites.check_site(self._site, *last_site(lease.engine))

        def must_lead() -> None:
            lease.must_hold()
            self._guard.check()

        if self._file.exists():
            log.warning("this file is not in use: `fairgpu db copy` moves it", extra={"fields": {"file": self._file}})
        with self._standing_by():
            if not lease.acquire(self._must_stop, check_site):
                return None
            store = self._stack.enter_context(closing(Store(*lease.engines(), must_lead)))
            return self._lead(store, lease.time)

    @contextmanager
    def _standing_by(self) -> Iterator[None]:
        done = threading.Event()
        with state_folder.unix_socket(self._home, leader=False, shared=self._shared) as unix:
            app = web.on_standby(standby_app())
            thread = threading.Thread(target=HttpServer(app, unix, self._port, done.is_set).run, name="http")
            thread.start()
            try:
                self._announce("listening")
                yield
            finally:
                done.set()
                thread.join()

    def _lead(self, store: Store, wall: Callable[[], int] | None = None) -> Controller:
        store.keep_journal(self._place.journal(self._home, store.installation))
        clock = Clock(store.last_mark, wall() if wall else None)
        policy = self._settings.policy
        last, live = store.last_site()
        moved = last is not None and last.key != self._site.key
        if not self._options.abandon:
            sites.check_site(self._site, last, live)
        executor = self._stack.enter_context(closing(self._place.connect(self._home, store, moved)))
        if moved and live:
            sites.abandon(store, policy, clock)
        store.move_to(self._site)
        governed.instruct(store, executor)

        health = Health(self._settings.health, self._home.absolute() / "repairs", store.must_lead)
        self._stack.callback(health.close)
        belongings = self._place.settings.belongings if isinstance(self._place, sites.Cluster) else None
        with gc_paused():
            controller = Controller(store, executor, policy, clock, health, belongings)
            gc.freeze()  # Ended jobs are still freed, because they have no reference cycles.
        controller.on_exit, controller.retention = self._stop, self._settings.retention
        controller.webhooks.allowed, controller.webhooks.owner = self._settings.webhooks, user_name(os.geteuid())
        self._stack.callback(controller.webhooks.close)
        seeded = controller.change(lambda lab: _seed(lab.budgets, self._settings.budgets, self._options.config), as_is)
        monitor = sites.telemetry_monitor(
            controller, self._settings, self._place, self._options.fake_gpus is not None, self._options.kernel_log
        )
        controller.start()
        self._stack.callback(controller.stop)
        seeded.result()
        for warning in controller.read(lambda lab: lab.budgets.belongings.unusable(lab.scheduler.tree)).result():
            log.warning("%s", warning)
        monitor.start()
        self._stack.callback(monitor.stop)
        cleaner = Cleaner(store, executor, clock, self._settings.retention)
        cleaner.start()
        self._stack.callback(cleaner.stop)
        return controller


def _lease(url: str) -> "Lease":
    from fairgpu.store.lease import Lease
    from fairgpu.store.postgres import Postgres

    database = Postgres(url)
    try:
        return Lease(database)
    except Unavailable as error:
        remedy = f"Check that {database.name} is up, and that the URL's user owns it"
        raise Unavailable(f"{error}. {remedy}") from None


def _seed(state: Budgets, tree: BudgetTree | None, file: Path | None) -> None:
    """Install the file's budgets if people have set none. After that, the database's budgets are the ones in force."""
    if tree is None:
        return
    for warning in weak_minimums(tree):
        log.warning("a min_gpus in the file is weaker than it seems", extra={"fields": {"cause": warning}})
    remedy = f"fairgpu budget apply {file}"
    if state.is_default or state.is_only_followed:
        try:
            budgets.install(state, "fairgpu", tree, "the configuration file")
        except BadInput as error:
            log.warning("the file's budgets are not in use", extra={"fields": {"cause": error, "remedy": remedy}})
    elif drift := list(differences(state.standing, tree).values()):
        fields = {"differences": "; ".join(drift[:10]), "remedy": remedy}
        log.warning(
            "the file's budgets have drifted from the database, whose budgets are in use", extra={"fields": fields}
        )
