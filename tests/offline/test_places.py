import pytest

from shim.offline.places import Split, body_of
from shim.wire import read_reply
from tests import builders


@pytest.mark.parametrize("said", [{"text": "Yes."}, {"call": '{"path": "a"}'}])
@pytest.mark.parametrize("format", builders.FORMATS)
async def test_the_middle_of_a_short_reply_comes_before_its_last_piece(format, said):
    ask = builders.ask(format, stream=True, tools=True)
    split = Split(ask, body_of(builders.body(ask, **said)), "middle")
    assert read_reply(ask, b"".join([chunk async for chunk in split.before()])).chars == 0
