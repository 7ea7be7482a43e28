"""Takes torch and its GPU packages from `environment.torch-index`, and nothing else.

PyTorch's indexes also hold old copies of general packages, so they cannot simply be added as another index. uv can tie
a package to one index, but only a direct requirement. So torch is first resolved alone, to learn which GPU packages it
needs, and those then become direct requirements of the real resolution. If that conflicts, or the query turns out to
need more of the family, the first step is repeated with the whole query.
"""

import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from wheel_check.host.requirements import exactly, name_of
from wheel_check.host.uv import Query, Resolution, Uv
from wheel_check.util.errors import Error, RunnerError

TORCH_FAMILY = re.compile(r"torch(vision|audio)?|(pytorch-)?triton(-.*)?|nvidia-.*|cuda-.*|rocm(-.*)?|amd-.*")
BUILT_FOR_ONE_TORCH = {"torchvision", "torchaudio"}


class TorchIndex:
    """Resolves and installs like `Uv`, with torch from the index at `url`."""

    def __init__(self, url: str, uv: Uv, scratch: Path) -> None:
        self._url, self._uv, self._scratch = url, uv, scratch

    def resolve(self, query: Query, flags: list[str]) -> Resolution:
        """Return exact versions for the query. If nothing in it needs torch, the index is not used."""
        if "torch" in query.excluded:
            return self._uv.resolve(query, flags)
        if "torch" not in map(name_of, query.requirements):
            with suppress(Error):  # it may have failed for lack of this index's torch
                plain = self._uv.resolve(query, flags)
                if "torch" not in map(name_of, plain.pins):
                    return plain
        own_pins = self._resolve_family(_only_family(query), [], "first-index")
        try:
            resolution = self._resolve_with(own_pins, query, flags)
        except RunnerError:
            raise
        except Error as conflict:  # a requirements file or another package may need an older torch
            with suppress(Error):
                return self._resolve_together(query, flags)
            raise conflict
        from_elsewhere = set(map(name_of, resolution.pins)) - set(map(name_of, own_pins))
        return self._resolve_together(query, flags) if from_elsewhere & BUILT_FOR_ONE_TORCH else resolution

    def install(self, environment: Path, resolution: Resolution) -> None:
        """Install the pins, each from the index that it was resolved on."""
        own_names = set(map(name_of, resolution.from_torch_index))
        others = [pin for pin in resolution.pins if name_of(pin) not in own_names]
        self._uv.install(environment, replace(resolution, pins=others))
        self._uv.install(environment, Resolution(resolution.from_torch_index), only_index=self._url)

    def _resolve_together(self, query: Query, flags: list[str]) -> Resolution:
        """Resolve with the family that the whole query needs. uv may pass over the index's old general packages."""
        return self._resolve_with(self._resolve_family(query, flags, "unsafe-first-match"), query, flags)

    def _resolve_with(self, own_pins: list[str], query: Query, flags: list[str]) -> Resolution:
        """Resolve the query with these pins tied to the index."""
        query = replace(query, requirement_files=[*query.requirement_files, self._write_sources(own_pins)])
        resolution = self._uv.resolve(query, flags, with_indexes=True)
        options = [line for line in resolution.options if line.split()[-1] != self._url]
        return replace(resolution, options=options, from_torch_index=own_pins)

    def _resolve_family(self, query: Query, flags: list[str], strategy: str) -> list[str]:
        """Return the pins of torch, and of the packages of its family that the query needs and the index has."""
        cause = ""
        for more in ([], ["--prerelease=allow"]):  # uv takes a nightly only if asked, or if there is no release
            try:
                pins = self._uv.resolve_preferring(self._url, TORCH_FAMILY, query, [*flags, *more], strategy)
            except RunnerError:
                raise
            except Error as error:
                cause = str(error)
                continue
            if "torch" in map(name_of, pins):
                return pins
        hint = "Check `environment.torch-index` and `environment.constraints`."
        raise Error(f"{self._url} has no torch that fits:\n{cause}", hint)

    def _write_sources(self, pins: list[str]) -> Path:
        """Write a pyproject.toml that requires these pins and ties them to the index."""
        lines = [
            "[project]",
            'name = "wheel-check-torch-index"',
            'version = "0"',
            f"dependencies = {json.dumps(list(map(exactly, pins)))}",
            "[tool.uv]",
            f'index = [{{ name = "torch", url = {json.dumps(self._url)}, explicit = true }}]',
            *(f'sources.{name_of(pin)} = {{ index = "torch" }}' for pin in pins),
        ]
        file = Path(mkdtemp(dir=self._scratch), "pyproject.toml")
        file.write_text("\n".join(lines), encoding="utf-8")
        return file


def _only_family(query: Query) -> Query:
    """Return the query without general packages, since the index's old copies might not meet their limits."""
    wanted = sorted({"torch", *(line for line in query.requirements if TORCH_FAMILY.fullmatch(name_of(line)))})
    limits = [line for line in query.constraints if TORCH_FAMILY.fullmatch(name_of(line))]
    return replace(query, requirements=wanted, constraints=limits, requirement_files=())
