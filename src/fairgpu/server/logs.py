"""The server's log: one `key=value` line per event, on stderr."""

import json
import logging
import re
from typing import Any

from fairgpu.state.clock import iso

_PLAIN = re.compile(r"[\w./:,@-]+", re.ASCII)


def log_to_stderr() -> None:
    # Every submission is logged, so skip collecting what the format never shows, as the Logging HOWTO advises.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    handler = logging.StreamHandler()
    handler.setFormatter(_Logfmt())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("fairgpu").setLevel(logging.INFO)


class _Logfmt(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": iso(int(record.created * 1000)),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
        }
        fields |= getattr(record, "fields", {})
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        return " ".join(f"{key}={_quoted(value)}" for key, value in fields.items() if value is not None)


def _quoted(value: Any) -> str:
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    return text if _PLAIN.fullmatch(text) else json.dumps(text)
