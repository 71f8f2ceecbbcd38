"""Scripted models for both of the library's interfaces."""

import pytest
from support.scripted import CHATML, write_scripted

THINKING = CHATML + "{% if enable_thinking is false %}<think></think>{% endif %}"


@pytest.fixture(scope="session")
def caller(tmp_path_factory):
    """It reasons "Ask.", says "Wait." and calls get_weather for Oslo."""
    pieces = ["<think>", "Ask.", "</think>", "Wait.", "<tool_call>", '\n{"name": "get_weather", ']
    pieces += ['"arguments": {"city": ', '"Oslo"}}\n', "</tool_call>"]
    markup = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
    return write_scripted(tmp_path_factory.mktemp("api") / "caller.gguf", pieces, THINKING, markup=markup)


@pytest.fixture(scope="session")
def repeater(tmp_path_factory):
    """It writes [1,1], unless a constraint or a bias keeps it from that."""
    return write_scripted(tmp_path_factory.mktemp("api") / "repeater.gguf", ["[1,", "1]"])
