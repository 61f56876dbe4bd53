import pytest

from shim.wire import FORMATS, read_ask


@pytest.mark.parametrize("method", [":generateContent", "%3AgenerateContent", ":streamGenerateContent/"])
def test_the_model_is_replaced_in_every_path_that_is_read_as_gemini(method):
    path = f"/v1beta/models/gemini-pro{method}"

    assert read_ask(path, {}).model == "gemini-pro"
    assert FORMATS["gemini"].with_model(path, {}, "other") == (f"/v1beta/models/other{method}", {})


def test_a_signature_keeps_a_request_from_fallbacks_even_where_one_part_stands_for_a_list():
    part = {"text": "Hello.", "thoughtSignature": "c2ln"}

    for parts in (part, [part]):
        ask = read_ask("/models/m:generateContent", {"contents": [{"role": "model", "parts": parts}]})
        assert not ask.portable
