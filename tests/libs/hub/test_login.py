"""Tokens that `hf auth login` saved, which expire."""

import configparser
import fcntl
import os
import subprocess
import sys

import huggingface_hub
import pytest
from support.hub import REPOSITORY

FAR_FUTURE = 10**11
GRANT = {"access_token": "hf_new", "refresh_token": "next", "expires_in": 30 * 86400}


def log_in(home, expires_at):
    logins = configparser.ConfigParser(interpolation=None)
    logins["oauth-zoë v1.2"] = {
        "hf_token": "hf_old",
        "refresh_token": "a+b=%c",
        "expires_at": str(expires_at),
    }
    logins["work"] = {"hf_token": "hf_work"}
    home.mkdir()
    with (home / "stored_tokens").open("w", encoding="utf-8") as file:
        logins.write(file)
    (home / "token").write_text("hf_old")
    for path in home.iterdir():
        path.chmod(0o600)


def saved(home):
    """What is saved there, with only whether each expiry is later than the first."""
    logins = configparser.ConfigParser(interpolation=None)
    logins.read(home / "stored_tokens", encoding="utf-8")
    fields = {
        (name, key): int(value) > 1 if key == "expires_at" else value
        for name in logins.sections()
        for key, value in logins[name].items()
    }
    modes = [(home / name).stat().st_mode for name in ("token", "stored_tokens")]
    return (home / "token").read_text(), fields, modes


@pytest.fixture
def home(hub, cache):
    hub.publish({"m.gguf": b"weights"})
    hub.token, hub.grant = "hf_new", GRANT
    return cache.parents[1]


def test_an_expired_login_is_renewed_as_huggingface_hub_renews_it(aprhost, hub, home, tmp_path):
    log_in(home, expires_at=1)
    log_in(tmp_path / "theirs", expires_at=1)
    code = f"import {huggingface_hub.__name__} as hub; hub.get_token()"
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"HF_HOME": str(tmp_path / "theirs")}, check=True
    )
    for _ in range(2):
        assert "hf_" not in aprhost("pull", REPOSITORY).stderr
    theirs, ours = hub.forms
    assert ours == theirs and saved(home) == saved(tmp_path / "theirs")


def test_several_processes_renew_it_once(aprhost, hub, home):
    log_in(home, expires_at=1)
    processes = [subprocess.Popen([aprhost.path, "pull", REPOSITORY]) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4 and len(hub.forms) == 1


def test_a_renewal_that_has_saved_only_the_login_is_waited_for(aprhost, home):
    log_in(home, FAR_FUTURE)
    logins = home / "stored_tokens"
    logins.write_bytes(logins.read_bytes().replace(b"hf_old", b"hf_new"))
    with (home / "stored_tokens.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = subprocess.Popen([aprhost.path, "pull", REPOSITORY], stderr=subprocess.PIPE, text=True)
        assert "renewing the token" in process.stderr.readline()
        (home / "token").write_text("hf_new")
    process.communicate()
    assert process.returncode == 0


@pytest.mark.parametrize(("expires_at", "variable"), [(FAR_FUTURE, ""), (1, "hf_old")])
def test_only_an_expiring_login_that_is_in_use_is_renewed(aprhost, hub, home, expires_at, variable):
    log_in(home, expires_at)
    hub.token = "hf_old"
    aprhost("pull", REPOSITORY, env={"HF_TOKEN": variable})
    assert hub.forms == []


def test_a_login_that_cannot_be_renewed_is_kept_and_named(aprhost, hub, home):
    log_in(home, expires_at=1)
    before = saved(home)
    hub.grant = {"error": "invalid_grant"}
    assert "hf auth login" in aprhost.refusal("pull", REPOSITORY, status=11)
    assert saved(home) == before


def test_a_rejected_token_does_not_bar_a_public_model(aprhost, hub, home):
    hub.token, answer = None, hub.answer
    hub.answer = lambda request, *rest: (
        request.reply(401, {"X-Error-Message": "Invalid credentials in Authorization header"})
        if "Authorization" in request.headers
        else answer(request, *rest)
    )
    assert aprhost("pull", REPOSITORY, env={"HF_TOKEN": "hf_old"}).stderr.count("rejects your token") == 1
