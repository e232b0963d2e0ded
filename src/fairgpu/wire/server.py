"""The server itself, signing in to it, and the files that it takes and gives."""

from typing_extensions import TypedDict


class Info(TypedDict):
    """The server, and who it takes the caller to be."""

    version: str
    user: str
    admin: bool
    fake_gpus: bool
    multi_user: bool
    cluster: bool  # Jobs run in pods, and not on the server's machine.
    only_owner_submits: bool  # Jobs run as the server's user, who has not shared that account.
    in_job: bool  # The caller's token is the one that the server gave to a job's shell.
    time: str
    window: float
    max_min_runtime: float
    max_grace: float


class Token(TypedDict):
    """A bearer token's record. The secret itself is not stored."""

    id: int
    user: str
    name: str
    created: str
    expires: str


class NewToken(Token):
    """The only reply that holds the secret."""

    token: str


class SignInLink(TypedDict):
    """It signs one browser in to the dashboard as `user`, until it `expires`."""

    url: str
    user: str
    expires: str


class Upload(TypedDict):
    """A snapshot that the server has."""

    digest: str
    size: int


class Export(TypedDict):
    """A scenario's files by name, and sentences on what was assumed and left out."""

    files: dict[str, str]
    notes: list[str]
