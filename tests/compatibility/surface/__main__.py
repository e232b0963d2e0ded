"""Run at a release, as `make record-surface`: today's surface becomes the released one."""

from tests.compatibility.surface import record

record()
