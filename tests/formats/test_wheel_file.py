from wheel_check.formats.wheel_file import WheelFile


def test_fields_are_read_as_installers_read_them():
    fields = WheelFile(b"wheel-version: 1.0\r\ntag:  py3-none-any \r\n\r\nTag: in-the-body\r\n")
    assert fields.version == "1.0"
    assert fields.tags == ["py3-none-any"]


def test_other_platforms_keep_the_other_fields_and_the_python_tags():
    fields = WheelFile(b"Wheel-Version: 1.0\nTag: cp311-abi3-a\nTAG: cp311-abi3-b\nBuild: 1\n\n")
    assert fields.with_platforms(["x", "y"]) == b"Wheel-Version: 1.0\nBuild: 1\nTag: cp311-abi3-x\nTag: cp311-abi3-y\n"
