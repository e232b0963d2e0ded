"""`fairgpu`, under a cap on memory and CPU time, for input that nobody has read.

Its server is the real one, except that it runs no job's command, connects to nothing but its database, and takes the
tokens `as-NAME`, which cannot be revoked. FAIRGPU_TEST_SET holds Python that changes a limit before it starts.
"""

import asyncio
import os
import resource
import sys

from fairgpu.cli import main


def cap(megabytes, seconds):
    resource.setrlimit(resource.RLIMIT_AS, (megabytes << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (seconds,) * 2)


def refuse_connections(event, _):
    if event in ("socket.connect", "socket.sendto"):  # libpq connects by itself
        raise PermissionError("this server may call nobody")


def stand_in():
    from fairgpu.api import connections, rate_limits
    from fairgpu.controller import tokens
    from fairgpu.executors.base import Ended, Running
    from fairgpu.server import sites

    class RunsNothing(sites.LocalExecutor):
        def open(self, report):
            print("this server runs nothing", file=sys.stderr)
            self.tell = report
            self.as_user.look = lambda *_: asyncio.sleep(0, ("", ""))
            super().open(report)

        def start(self, launch):
            self.tell(Running(launch.id))

        def stop(self, launch, reason):
            self.tell(Ended(launch.id, 143, noticed=True))

        def forget(self, attempt):
            pass

    owner_of = tokens.TokensView.owner_of
    tokens.TokensView.owner_of = lambda self, secret, now: (
        secret[3:] if secret[:3] == "as-" else owner_of(self, secret, now)
    )
    sites.LocalExecutor = RunsNothing
    sys.addaudithook(refuse_connections)
    exec(
        os.environ.get("FAIRGPU_TEST_SET", ""),
        {"rate_limits": rate_limits, "connections": connections, "resource": resource},
    )


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        cap(900, 600)
        stand_in()
    else:
        cap(300, 10)
    main()
