"""Makes the destination that the settings name. Only they decide that; the environment supplies the credentials."""

import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

from wheel_check.config.schema import Publish
from wheel_check.stages.publish.command import Command
from wheel_check.stages.publish.destination import Destination
from wheel_check.stages.publish.index_server import IndexServer, read_only_index
from wheel_check.stages.publish.server import server_of
from wheel_check.stages.publish.static.index import StaticIndex
from wheel_check.util.errors import UsageError
from wheel_check.util.files import expand_home


def destination_of(settings: Publish, project: Path) -> Destination:
    """Return the configured destination, or raise an error if there is none. Relative paths start at `project`."""
    if not settings.has_destination:
        hint = "Set `repository`, `repository-url`, `static-index` or `command` under [publish]."
        raise UsageError("no destination is configured", hint)
    if settings.static_index:
        return StaticIndex(
            _location(settings.static_index, project), settings.timeout, settings.keep, settings.index_url
        )
    if settings.keep:
        raise UsageError("`publish.keep` works only with `publish.static-index`")
    if settings.command:
        return Command(settings.command, project, settings.timeout, _public_index(settings))
    return IndexServer(server_of(settings))


def readable_destination_of(settings: Publish, project: Path) -> Destination:
    """Return the destination as a job without its credentials can read it: a bucket through its public URL."""
    public = _public_index(settings) if settings.static_index else None
    return public or destination_of(settings, project)


def _public_index(settings: Publish) -> IndexServer | None:
    if not settings.index_url:
        return None
    return read_only_index(settings.index_url, settings.timeout, trusts_not_found=settings.first_upload)


def _location(stated: str, project: Path) -> str:
    if stated.startswith("s3://"):
        return "s3://" + "/".join(part for part in stated.removeprefix("s3://").split("/") if part)
    path = unquote(urlsplit(stated).path) if stated.startswith("file://") else expand_home(stated)
    return os.path.realpath(project / path)
