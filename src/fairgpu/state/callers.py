"""Who sent a request, and what they may do."""

from typing import NamedTuple

from fairgpu.errors import Forbidden
from fairgpu.store.records import JobRecord


class Caller(NamedTuple):
    name: str
    admin: bool
    sees_commands: bool = True  # This says whether they may see the commands of other people's jobs.

    def must_be_admin(self, to: str) -> None:
        if not self.admin:
            raise Forbidden(f"only an administrator may {to}, and {self.name} is not one")

    def must_own(self, record: JobRecord, to: str) -> None:
        owner = record.job.request.user
        if not self.admin and owner != self.name:
            raise Forbidden(f"job {record.job.label} belongs to {owner}: only they or an administrator may {to}")
