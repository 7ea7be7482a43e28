"""A wheel's glibc floor against its torch's."""

import pytest
from support import make_wheel
from support.smoke import smoke
from support.wheels import tagged


@pytest.mark.parametrize(("own", "is_warned"), [("manylinux_2_34", True), ("manylinux_2_28", False)])
def test_a_wheel_that_needs_a_newer_glibc_than_its_torch(local_wheels, own, is_warned):
    tag = tagged("manylinux_2_28") + "." + tagged("manylinux_2_35").rpartition("-")[2]
    make_wheel({"torch.py": ""}, name="torch", version="2.13.0", tag=tag, folder=local_wheels)
    result = smoke({}, tag=tagged(own), metadata="Requires-Dist: torch")
    assert result.status == 0
    assert ("smoke-glibc-above-torch" in result.rules("warning")) == is_warned
