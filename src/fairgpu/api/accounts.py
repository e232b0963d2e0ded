"""On a multi-user server, every user is a Unix account."""

import os
import pwd
import socket

from fairgpu.config.sign_in import SignIn
from fairgpu.errors import BadInput, Forbidden
from fairgpu.executors.local.launcher import NoAccount, account

_FORGED = "any user of this machine could then sign in as any other: run the proxy on another machine"


def must_be_ordinary(name: str, remedy: str) -> None:
    try:
        account(name, os.geteuid())
    except NoAccount as error:
        raise Forbidden(f"{error}: {remedy}") from None


def must_be_named(uid: int, name: str) -> None:
    """Rights and jobs go by name. With both local accounts and a directory, two uids may have the same one."""
    try:
        named = pwd.getpwnam(name).pw_uid
    except KeyError:
        raise Forbidden(f"uid {uid} has no Unix account on this machine: ask an administrator for one") from None
    if named != uid:
        raise Forbidden(f"uids {uid} and {named} are both called {name} here: ask an administrator to rename one")


def check_proxy(settings: SignIn) -> None:
    if settings.proxy and any(network.is_loopback for network in settings.proxy.addresses):
        raise BadInput(f"with --multi-user, sign_in.proxy may not trust loopback, since {_FORGED}")


def must_be_elsewhere(proxy: str) -> None:
    """An address that we can bind is one from which our users can connect."""
    with socket.socket(socket.AF_INET6 if ":" in proxy else socket.AF_INET) as probe:
        try:
            probe.bind((proxy, 0))
        except OSError:
            return
    raise Forbidden(f"the proxy at {proxy} is not trusted, since {_FORGED}")
