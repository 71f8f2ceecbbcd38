"""Passwords in addresses, and what another user may leave in a shared cache."""

import base64
from pathlib import Path

import pytest
from support.hub import REPOSITORY, etag

CONTENT = b"weights"


@pytest.fixture(autouse=True)
def published(hub):
    hub.publish({"m.gguf": CONTENT})


def pulled(aprhost, name=REPOSITORY, **env):
    return Path(aprhost.json("pull", name, env=env)["path"]).read_bytes()


def test_an_address_for_git_clone_works_and_its_password_goes_nowhere(aprhost, hub):
    assert pulled(aprhost, f"https://zoe:hf_secret@huggingface.co/{REPOSITORY}.git") == CONTENT
    assert {seen.headers["Authorization"] for seen in hub.requests} == {None}


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("https://zoe:hf_secret@huggingface.co/datasets/org/model", 2),
        ("https://zoe:hf_secret@example.invalid/org/model", 2),
        ("https://zoe:hf_secret@huggingface.co/org/absent", 11),
        ("hf.co/org/absent/resolve/main/m.gguf?signature=secret", 11),
    ],
)
def test_no_message_shows_an_addresses_secret(aprhost, name, status):
    message = aprhost.refusal("inspect", name, status=status)
    assert "org/" in message and "secret" not in message


def test_a_mirrors_password_goes_only_to_the_mirror(aprhost, hub):
    endpoint = hub.url.replace("//", "//zoe:secret@")
    assert pulled(aprhost, f"{hub.url}/{REPOSITORY}/blob/main/m.gguf", HF_ENDPOINT=endpoint) == CONTENT
    sent = {(seen.server, seen.headers["Authorization"]) for seen in hub.requests}
    assert sent == {("hub", "Basic " + base64.b64encode(b"zoe:secret").decode()), ("storage", None)}


@pytest.mark.parametrize("place", ["../.locks/models--org--model/{}.lock", "blobs/{}.incomplete"])
def test_nothing_is_written_through_a_link_in_the_cache(aprhost, cache, tmp_path, place):
    private = tmp_path / "private"
    private.write_text("abc")
    private.chmod(0o600)
    link = (cache / place.format(etag("m.gguf", CONTENT))).resolve()
    link.parent.mkdir(parents=True)
    link.symlink_to(private)
    assert pulled(aprhost) == CONTENT
    assert (private.read_text(), private.stat().st_mode & 0o777) == ("abc", 0o600)
