"""One client can neither learn of another's prompts nor change the server for the others."""

import contextlib
import http.client
import json

import pytest
from support.server import COMPLETIONS, PATIENCE, Answer, Server

SECRET = "My code is 4711. " * 12
SWAP = {"backend": "reference"}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def cached_tokens(answer):
    return answer.json()["usage"]["prompt_tokens_details"]["cached_tokens"]


def reused(server, headers=None, prompt=SECRET, **fields):
    return cached_tokens(server(COMPLETIONS, {"prompt": prompt, **fields}, headers)) > 0


@pytest.mark.parametrize("field", ["user", "safety_identifier", "prompt_cache_key", "cache_salt"])
def test_a_prefix_is_shared_only_under_the_same_name(server, field):
    names = ["ann", 123, "ann", 123]
    assert [reused(server, **{field: name}) for name in names] == [False, False, True, True]


def test_names_in_different_fields_do_not_run_together(server):
    splits = [{"user": "ab", "cache_salt": "c"}, {"user": "a", "cache_salt": "bc"}, {"user": "abc"}, {}]
    assert not any(reused(server, prompt="1" + SECRET, **fields) for fields in splits)


def test_a_prompt_that_asks_for_no_cache_neither_reads_nor_fills_it(server):
    wishes = [False, True, False, True]
    assert [reused(server, prompt="2" + SECRET, cache_prompt=wish) for wish in wishes] == [False] * 3 + [True]


def test_without_keys_each_address_has_its_own_prefixes(server):
    def reused_from(address):
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", server.port, PATIENCE, (address, 0))
        ) as connection:
            connection.request("POST", COMPLETIONS, json.dumps({"prompt": "3" + SECRET}))
            return cached_tokens(Answer.of(connection.getresponse())) > 0

    assert [reused_from(f"127.0.0.{last}") for last in [1, 2, 1, 2]] == [False, False, True, True]
    proxied = [{"X-Forwarded-For": f"192.0.2.{last}"} for last in [1, 2, 1]]
    assert [reused(server, headers, "3" + SECRET) for headers in proxied] == [False, False, True]


A, B = "a" * 16, "b" * 16


@pytest.mark.parametrize(
    ("options", "env"), [(["--api-key", A, "--api-key", B], {}), ([], {"APRHOST_API_KEY": f"{A} {B}"})]
)
def test_each_key_has_its_own_prefixes_and_none_may_swap(aprhost, greeter, options, env):
    with Server(aprhost, greeter, *options, env=env) as server:
        assert [reused(server, bearer(key), user="ann") for key in [A, B, A, B]] == [False, False, True, True]
        assert "--admin-key" in server("/backend", SWAP, bearer(A)).error(403)["message"]


@pytest.mark.parametrize("api_keys", [[], ["--api-key", "a"]])
def test_only_the_admin_key_swaps(aprhost, greeter, api_keys):
    with Server(aprhost, greeter, *api_keys, env={"APRHOST_ADMIN_KEY": "root"}) as server:
        assert server("/backend", SWAP, bearer("a")).error(403)["code"] == "admin_key_required"
        state = server("/backend", headers=bearer("a")).json()
        assert (state["backend"], state["may_swap"]) == ("cpu", False)
        assert server("/backend", headers=bearer("root")).json()["may_swap"]
        assert server("/backend", SWAP, bearer("root")).json()["backend"] == "reference"


@pytest.mark.parametrize("header", ["X-Forwarded-For", "X-Real-IP", "Forwarded"])
def test_a_client_behind_a_local_proxy_may_not_swap(server, header):
    assert server("/backend", SWAP, {header: "192.0.2.1"}).error(403)["code"] == "admin_key_required"
    assert server("/backend").json()["backend"] == "cpu"


def test_the_words_of_a_passphrase_are_not_taken_for_keys(aprhost, tmp_path):
    env = {"APRHOST_API_KEY": "my long secret phrase"}
    message = aprhost.refusal("serve", tmp_path / "unread.gguf", "--port", 0, env=env, status=2)
    assert "16 characters" in message and "secret" not in message


def test_a_blank_key_in_the_environment_does_not_open_the_server(aprhost, tmp_path):
    for name in ["APRHOST_API_KEY", "APRHOST_ADMIN_KEY"]:
        assert "key must be" in aprhost.refusal(
            "serve", tmp_path / "unread.gguf", "--port", 0, env={name: " "}, status=2
        )
