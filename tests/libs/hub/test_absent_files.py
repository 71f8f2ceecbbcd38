"""A file is absent only if the hub said so."""

import itertools
import json
import math
import threading

import huggingface_hub
import pytest
from support.hub import REPOSITORY

REF = f"hf://{REPOSITORY}"
TEMPLATE = "chat_template.jinja"


def reply(aprhost, model=REF, *options, **more):
    return aprhost("run", model, "-p", "the fox", "-n", 8, *options, **more).stdout


def cache_with_python(python_client, names):
    for name in names:
        huggingface_hub.hf_hub_download(REPOSITORY, name, **python_client)


def answer_bare_404(hub, is_affected):
    send_file = hub.send_file
    hub.send_file = lambda request, commit, name: (
        request.reply(404) if is_affected(name) else send_file(request, commit, name)
    )


@pytest.fixture
def all_but_the_template(hub, tiny_files, python_client):
    hub.publish(tiny_files)
    cache_with_python(python_client, tiny_files.keys() - {TEMPLATE})
    hub.requests.clear()


@pytest.mark.usefixtures("all_but_the_template")
@pytest.mark.parametrize("trouble", ["slow", "busy"])
def test_a_troubled_hub_is_waited_for(aprhost, hub, system, tiny_folder, trouble):
    release = threading.Event()
    hub.faults["hub"] = [lambda request: release.wait(600) if trouble == "slow" else request.reply(503)]
    env = system.env | {"HF_HUB_ETAG_TIMEOUT": "1"}
    assert reply(aprhost, env=env) == reply(aprhost, tiny_folder)
    release.set()
    assert hub.downloads() == [TEMPLATE]


@pytest.mark.usefixtures("all_but_the_template")
def test_without_the_hub_nothing_runs_or_converts_without_its_template(aprhost, hub, cache, tmp_path):
    hub.close()
    (snapshot,) = cache.glob("snapshots/*")
    for command in (["run", REF, "-p", "a"], ["convert", REF, tmp_path / "m.gguf"]):
        assert TEMPLATE in aprhost.refusal(*command, status=10)
        message = aprhost.refusal(*command, "--offline", status=10)
        assert TEMPLATE in message and str(snapshot) in message
    assert not (tmp_path / "m.gguf").exists()


@pytest.mark.parametrize("template", ["in a file", "in the settings", "known to be absent"])
def test_offline_mode_runs_what_another_tool_cached(aprhost, hub, tiny_files, python_client, template):
    if template != "in a file":
        text = tiny_files.pop(TEMPLATE).decode()
    if template == "in the settings":
        tiny_files["tokenizer_config.json"] = json.dumps({"chat_template": text}).encode()
    hub.publish(tiny_files)
    cache_with_python(python_client, tiny_files)
    if template == "known to be absent":
        with pytest.raises(huggingface_hub.errors.EntryNotFoundError):
            cache_with_python(python_client, [TEMPLATE])
    offline = reply(aprhost, REF, "--offline")
    assert offline == reply(aprhost)


def test_a_cached_gguf_runs_when_the_hub_is_down(aprhost, hub, tiny_gguf, python_client):
    hub.publish({"m-Q4_K_M.gguf": tiny_gguf.read_bytes()})
    cache_with_python(python_client, ["m-Q4_K_M.gguf"])
    hub.close()
    assert reply(aprhost) == reply(aprhost, f"{REF}:Q4_K_M") == reply(aprhost, tiny_gguf)


def test_a_stray_404_fails_and_is_forgotten(aprhost, hub, cache, system, tiny_folder, tiny_files):
    hub.listing = False
    hub.publish(tiny_files)
    broken = {TEMPLATE}
    answer_bare_404(hub, broken.__contains__)
    assert TEMPLATE in aprhost.refusal("run", REF, "-p", "a", status=10, env=system.env)
    assert huggingface_hub.try_to_load_from_cache(REPOSITORY, TEMPLATE, cache.parent) is None
    broken.clear()
    assert reply(aprhost) == reply(aprhost, tiny_folder)


def test_a_mirror_with_only_bare_404s_works_and_leaves_no_record(
    aprhost, hub, cache, tiny_folder, tiny_files
):
    hub.listing = False
    hub.publish(tiny_files)
    answer_bare_404(hub, lambda name: name not in tiny_files)
    assert reply(aprhost) == reply(aprhost, tiny_folder)
    assert not (cache / ".no_exist").exists()


def mirror_plainly(hub, files, lost, times=math.inf):
    """No listing, and only bare 404s, which the file `lost` gets too for its first requests."""
    hub.listing = False
    hub.publish(files)
    count = itertools.count()
    answer_bare_404(hub, lambda name: name not in files or (name == lost and next(count) < times))


@pytest.mark.parametrize("times", [1, 3])
@pytest.mark.parametrize("place", [TEMPLATE, "tokenizer_config.json"])
def test_a_passing_404_loses_no_template(aprhost, hub, system, tiny_folder, tiny_files, place, times):
    if place != TEMPLATE:
        settings = json.loads(tiny_files[place]) | {"chat_template": tiny_files.pop(TEMPLATE).decode()}
        tiny_files[place] = json.dumps(settings).encode()
    mirror_plainly(hub, tiny_files, place, times)
    assert reply(aprhost, env=system.env) == reply(aprhost, tiny_folder)


def test_a_passing_404_loses_no_other_file(aprhost, hub, tiny_files):
    mirror_plainly(hub, tiny_files | {"generation_config.json": b"{}"}, "generation_config.json", 1)
    assert "generation_config.json" in aprhost.json("pull", REF)["files"]


@pytest.mark.parametrize("sign", ["stop token", "name"])
def test_a_chat_model_is_refused_while_its_template_gets_a_bare_404(
    aprhost, hub, system, monkeypatch, tmp_path, tiny_folder, tiny_files, sign
):
    name = REF
    if sign == "name":
        name += "-1B-Instruct"
        monkeypatch.setattr("support.hub.REPOSITORY", name.removeprefix("hf://"))
        tiny_files["tokenizer_config.json"] = b"{}"
    mirror_plainly(hub, tiny_files, TEMPLATE)
    for command in (["run", name, "-p", "a"], ["convert", name, tmp_path / "m.gguf"]):
        assert TEMPLATE in aprhost.refusal(*command, status=10, env=system.env)
    assert "model.safetensors" not in hub.downloads()
    assert reply(aprhost, name, "--chat-template", tiny_folder / TEMPLATE) == reply(aprhost, tiny_folder)


def test_a_base_model_runs_from_a_mirror_with_only_bare_404s(aprhost, hub, system, tiny_folder, tiny_files):
    del tiny_files[TEMPLATE]
    mirror_plainly(hub, tiny_files | {"tokenizer_config.json": b'{"eos_token": "<|endoftext|>"}'}, None)
    assert reply(aprhost, env=system.env) == reply(aprhost, tiny_folder, "--raw")


@pytest.mark.usefixtures("all_but_the_template")
def test_offline_mode_does_without_a_template_that_is_not_wanted(aprhost, hub, tiny_folder):
    hub.close()
    given = ["--chat-template", tiny_folder / TEMPLATE]
    assert reply(aprhost, REF, "--offline", *given) == reply(aprhost, tiny_folder)
    assert reply(aprhost, REF, "--offline", "--raw") == reply(aprhost, tiny_folder, "--raw")
    assert "lm_head" in aprhost("tensors", REF, "--offline").stdout


def test_pull_removes_a_false_record_of_absence(aprhost, hub, cache, tiny_files):
    record = cache / ".no_exist" / hub.publish(tiny_files) / TEMPLATE
    record.parent.mkdir(parents=True)
    record.touch()
    path = aprhost.json("pull", REF)["path"]
    assert huggingface_hub.try_to_load_from_cache(REPOSITORY, TEMPLATE, cache.parent) == f"{path}/{TEMPLATE}"


def test_an_empty_listing_is_taken_for_none(aprhost, hub, tiny_folder, tiny_files):
    hub.publish(tiny_files)
    hub.send_page = lambda request, *_: request.reply(200, body=b"[]")
    assert reply(aprhost) == reply(aprhost, tiny_folder)


def test_a_whole_cache_that_cannot_be_written_runs(aprhost, hub, cache, tiny_files, python_client):
    hub.publish(tiny_files)
    cache_with_python(python_client, tiny_files)
    (cache / ".aprhost").touch()  # Stops the writing of a record, as a mode would not for root.
    assert "cached files" not in aprhost("run", REF, "-p", "a", "-n", 1).stderr
