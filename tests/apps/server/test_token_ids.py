"""vLLM's `return_token_ids`. tests/test_front_ends.py compares the ids of chats with other front ends'."""

import pytest
from support.scripted import write_scripted
from support.server import Server

# A scripted model's first ids are the bytes, and its pieces follow one more.
PIECES, IDS = ["One", b" \xe6\x9d", b"\xb1!"], [257, 258, 259]


@pytest.fixture(scope="module")
def server(aprhost, tmp_path_factory):
    with Server(aprhost, write_scripted(tmp_path_factory.mktemp("ids") / "m.gguf", PIECES)) as running:
        yield running


@pytest.mark.parametrize("stream", [False, True])
def test_each_choice_of_a_completion_has_its_prompts_ids_and_its_own(server, stream):
    answer = server.complete(["ab", "c"], n=2, temperature=0, return_token_ids=True, stream=stream)
    parts = [
        part for response in (answer.events() if stream else [answer.json()]) for part in response["choices"]
    ]
    for index, prompt in enumerate([b"ab", b"ab", b"c", b"c"]):
        first, *rest = (part for part in parts if part["index"] == index)
        assert first["prompt_token_ids"] == list(prompt)
        assert not any("prompt_token_ids" in part for part in rest)
        assert [token for part in [first, *rest] for token in part["token_ids"]] == IDS


@pytest.mark.parametrize("stream", [False, True])
def test_ids_come_only_when_they_are_asked_for(server, stream):
    for ask in (server.chat, server.complete):
        assert b"token_ids" in ask(stream=stream, return_token_ids=True).body
        assert b"token_ids" not in ask(stream=stream).body
    assert server.chat(stream=stream, return_token_ids="yes").error(400)["param"] == "return_token_ids"
