"""Proves who a user is with MUNGE, as Slurm's own commands do.

A credential can be decoded once, and carries the address of the server that it was made for. Slurm expects a hash of
its own message in that place, so neither accepts the other's credentials.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_uint, c_void_p

from fairgpu.errors import Forbidden

_PURPOSE = b"fairgpu request to "
_OPTION_SOCKET = 8


def encode(address: str, socket: str) -> str:
    """Return a credential for the server at this host and port. An empty socket stands for MUNGE's default."""
    payload, credential = _PURPOSE + address.encode(), c_char_p()
    with _context(socket) as (munge, context):
        try:
            _check(munge, context, munge.munge_encode(byref(credential), context, payload, len(payload)))
            return (credential.value or b"").decode()
        finally:
            munge.free(credential)


def decode(credential: str, socket: str) -> tuple[int, str]:
    """Return the uid that made the credential, and the address that it was made for."""
    data, size, uid = c_void_p(), c_int(), c_uint()
    with _context(socket) as (munge, context):
        try:
            status = munge.munge_decode(credential.encode(), context, byref(data), byref(size), byref(uid), None)
            _check(munge, context, status)
            payload = ctypes.string_at(data, size.value) if data else b""
        finally:
            munge.free(data)
    if not payload.startswith(_PURPOSE):
        raise Forbidden("that MUNGE credential was not made for fairgpu")
    return uid.value, payload.removeprefix(_PURPOSE).decode(errors="replace")


@contextmanager
def _context(socket: str) -> Iterator[tuple[ctypes.CDLL, c_void_p]]:
    try:
        munge = ctypes.CDLL("libmunge.so.2")
    except OSError:
        raise Forbidden("MUNGE is not installed on this machine") from None
    munge.munge_ctx_create.restype, munge.munge_ctx_strerror.restype = c_void_p, c_char_p
    context = c_void_p(munge.munge_ctx_create())
    try:
        if socket:
            _check(munge, context, munge.munge_ctx_set(context, _OPTION_SOCKET, socket.encode()))
        yield munge, context
    finally:
        munge.munge_ctx_destroy(context)


def _check(munge: ctypes.CDLL, context: c_void_p, status: int) -> None:
    if status:
        cause = munge.munge_ctx_strerror(context) or b"it gave no reason"
        raise Forbidden(f"MUNGE failed ({cause.decode(errors='replace')})")
