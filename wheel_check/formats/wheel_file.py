"""Reads and changes the WHEEL file of a .dist-info folder."""

from email.parser import HeaderParser


class WheelFile:
    """The fields of a WHEEL file, as installers read them. Any bytes are accepted."""

    def __init__(self, data: bytes) -> None:
        self._fields = HeaderParser().parsestr(data.decode(errors="replace"))

    @property
    def version(self) -> str:
        """The Wheel-Version, or "" if there is none."""
        return self._fields.get("Wheel-Version", "").strip()

    @property
    def tags(self) -> list[str]:
        """The value of each Tag field, such as cp311-cp311-linux_x86_64."""
        return [tag.strip() for tag in self._fields.get_all("Tag", [])]

    def with_platforms(self, platforms: list[str]) -> bytes:
        """Return a WHEEL file with the same fields and the same Python and ABI tags, for other platforms."""
        lines = [f"{name}: {value}\n" for name, value in self._fields.items() if name.lower() != "tag"]
        for python_and_abi in dict.fromkeys(tag.rpartition("-")[0] for tag in self.tags):
            lines += [f"Tag: {python_and_abi}-{platform}\n" for platform in platforms]
        return "".join(lines).encode()
