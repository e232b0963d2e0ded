from tests.cli.conftest import background
from tests.server.conftest import rig

__all__ = ["background", "rig"]
