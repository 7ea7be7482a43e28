"""What the worker in a container tells the host."""

import pytest

from wheel_check.run.image_messages import Ended, Expected, Found, decode, encode
from wheel_check.run.record import Record
from wheel_check.stages.build import rules
from wheel_check.util.errors import Error, FormatError, LimitError, RunnerError, UsageError


@pytest.mark.parametrize(
    "reply", [Found(rules.FAILED.at("caf\udce9.c", "two\nlines")), Expected(b"\xff\n", "2.13.0"), Ended(Record())]
)
def test_a_reply_is_one_line_whatever_its_text(reply):
    assert encode(reply).count(b"\n") == 1
    assert decode(encode(reply)) == reply


@pytest.mark.parametrize(
    "error", [Error("a", "b"), UsageError("a", "b"), RunnerError("a"), FormatError("a"), LimitError("a")]
)
def test_an_error_keeps_its_class_and_hint(error):
    with pytest.raises((Error, FormatError)) as raised:
        decode(encode(Ended.by(error, Record()))).raise_error()
    assert (raised.type, raised.value.args, vars(raised.value)) == (type(error), error.args, vars(error))
