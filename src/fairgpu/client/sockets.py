"""WebSockets to the server, over the same connections and with the same credentials as requests."""

import logging

from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from fairgpu.client.transport import CONNECT_TIMEOUT, REPLY_TIMEOUT, Transport
from fairgpu.errors import Unavailable

PING = 10.0  # a dead connection is noticed within twice this

logging.getLogger("websockets").addHandler(logging.NullHandler())


def open_socket(transport: Transport, path: str, max_queue: int | None = 16) -> ClientConnection:
    """Use it as a context manager."""
    address = transport.address
    peer = address.connect(CONNECT_TIMEOUT)  # with TLS on it already, if the server has it
    peer.settimeout(None)
    try:
        return connect(
            f"ws://{address.host}{address.prefix}/v1{path}",
            sock=peer,
            additional_headers=address.headers,
            compression=None,
            max_queue=max_queue,
            open_timeout=REPLY_TIMEOUT,
            close_timeout=1,
            ping_interval=PING,
            ping_timeout=PING,
        )
    except InvalidStatus as error:
        raise transport.refusal(error.response.status_code, bytes(error.response.body)) from None
    except (OSError, WebSocketException) as error:
        raise Unavailable(f"the server at {address.name} did not answer ({error})") from None
