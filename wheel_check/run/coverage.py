"""The coverage of a shard, in a form that can be added up with no source and no coverage package."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace


class Coverage(Struct):
    """pytest-cov's threshold, and what the tests have missed."""

    threshold: float
    precision: int
    sizes: dict[str, int]  # file -> the number of its statements and branches
    missed: dict[str, str]  # file -> lines and branches, as in "7 12 11>14"

    @property
    def percent(self) -> float:
        """The part that was covered."""
        total = sum(self.sizes.values())
        if not total:
            return 100 if self.sizes else 0
        return 100 * (total - sum(len(missed.split()) for missed in self.missed.values())) / total

    @property
    def is_enough(self) -> bool:
        """Whether it reaches the threshold. As in coverage itself, it is rounded, but not up to a threshold of 100."""
        return (self.percent if self.threshold == 100 else round(self.percent, self.precision)) >= self.threshold


def combine(parts: Sequence[Coverage]) -> Coverage:
    """Return the coverage of all parts together: what every part that measured a file has missed in it."""
    sizes = {file: size for part in parts for file, size in part.sizes.items()}
    missed = {}
    for file in sizes:
        in_parts = [set(part.missed[file].split()) for part in parts if file in part.missed]
        missed[file] = " ".join(sorted(set.intersection(*in_parts)))
    return replace(max(parts, key=lambda part: part.threshold), sizes=sizes, missed=missed)
