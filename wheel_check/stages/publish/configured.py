"""Makes the destination that the settings name. Only they decide that; the environment supplies the credentials."""

from pathlib import Path

from wheel_check.config.schema import Publish
from wheel_check.stages.publish.destination import Destination
from wheel_check.stages.publish.index_server import IndexServer
from wheel_check.stages.publish.server import server_of
from wheel_check.util.errors import UsageError


def destination_of(settings: Publish, project: Path) -> Destination:
    """Return the configured destination, or raise an error if there is none. Relative paths start at `project`."""
    if not settings.has_destination:
        raise UsageError("no destination is configured", "Set `repository` or `repository-url` under [publish].")
    return IndexServer(server_of(settings))
