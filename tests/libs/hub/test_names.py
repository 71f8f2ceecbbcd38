"""The ways to name a model: on the hub, and on the disk."""

import random
import shutil
from urllib.parse import quote

import pytest
from huggingface_hub.utils import parse_hf_uri
from support.hub import REPOSITORY


@pytest.fixture(autouse=True)
def here(hub, tmp_path, monkeypatch):
    """An empty working folder. With `hub`, no name can lead to the real one."""
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    return tmp_path / "here"


def reply(aprhost, model):
    return aprhost("run", model, "-p", "the fox", "-n", 4).stdout


@pytest.mark.parametrize(
    "name",
    [
        "org/model",
        "org/model:latest",
        "org/model@main",
        "hf.co/org/model",
        "HF.co/org/model",
        "huggingface.co/org/model",
        "https://huggingface.co/org/model/",
        "https://www.huggingface.co/org/model.git",
        "https://huggingface.co/org/model/tree/main?not-for-all-audiences=true#files",
        "hf://models/org/model",
        "hf://hf.co/org/model",
        "MIRROR/org/model",
    ],
)
def test_a_repository_runs_by_each_usual_name(aprhost, hub, tiny_folder, tiny_files, name):
    hub.publish(tiny_files)
    assert reply(aprhost, name.replace("MIRROR", hub.url)) == reply(aprhost, tiny_folder)


@pytest.mark.parametrize(
    "name",
    [
        "org/model:Q8_0",
        "hf.co/org/model:q8_0",
        "org/model/m-Q8_0.gguf",
        "https://huggingface.co/org/model/blob/main/m-Q8_0.gguf",
        "https://huggingface.co/org/model/resolve/main/m-Q8_0.gguf?download=true",
        "https://huggingface.co/org/model?show_file_info=m-Q8_0.gguf",
    ],
)
def test_a_gguf_runs_by_each_usual_name(aprhost, hub, tiny_gguf, name):
    hub.publish({"m-Q8_0.gguf": tiny_gguf.read_bytes(), "m-Q4_K_M.gguf": b"other"})
    assert reply(aprhost, name) == reply(aprhost, tiny_gguf)


@pytest.mark.parametrize("seed", range(12))
def test_addresses_are_read_as_huggingface_hub_reads_them(aprhost, hub, seed):
    pick = random.Random(seed).choice
    revision = pick(["main", "v1.0", "a/b", "é 1", "refs/pr/7", "refs/convert/gguf"])
    file = pick(["", "Q4/", "a b/"]) + pick(["m.gguf", "m+1 #?%é.gguf", "a@b:c.gguf"])
    written = revision if revision.startswith("refs/") and pick([0, 1]) else quote(revision, safe="")
    if seed % 4:
        site = pick(["https://huggingface.co/", "hf.co/", "https://hf.co/models/"])
        route = pick(["blob", "resolve", "raw", "tree"])
        address = f"{site}{REPOSITORY}/{route}/{written}/{quote(file)}{pick(['', '?download=true', '#L1'])}"
    else:
        address = f"hf://models/{REPOSITORY}@{written}/{file}"
    hub.publish({file: b"weights"}, revision)
    expected, result = parse_hf_uri(address), aprhost.json("pull", address)
    assert (result["repository"], result["revision"]) == (expected.id, expected.revision)
    assert result["files"] == [expected.path_in_repo]


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("https://example.invalid/org/model?token=secret", "is not on the hub"),
        ("https://huggingface.co.example.invalid/org/model", "is not on the hub"),
        ("https://huggingface.co/datasets/org/model", "not a model"),
        ("hf://spaces/org/model", "not a model"),
        ("https://huggingface.co/org", "names no repository"),
        ("hf.co/org/model/blob/main/%2E%2E/x", "invalid file name"),
        ("hf.co/org/model/blob/%2E%2E/x", "invalid revision"),
    ],
)
def test_other_addresses_are_refused_without_a_request(aprhost, hub, address, cause):
    message = aprhost.refusal("inspect", address, status=2)
    assert cause in message and "secret" not in message and hub.requests == []


def test_each_command_takes_a_bare_name(aprhost, hub, tiny_files, here):
    hub.publish(tiny_files | {"README.md": b"---\nlicense: mit\n---\n"})
    aprhost("tokenize", REPOSITORY, "-p", "a")
    for command in ("inspect", "tensors", "validate", "manifest"):
        aprhost(command, REPOSITORY)
    aprhost("diff", REPOSITORY, f"hf.co/{REPOSITORY}")
    assert "README.md" not in hub.downloads()
    aprhost("convert", REPOSITORY, here / "m.gguf")
    assert hub.downloads().count("README.md") == 1
    hub.requests.clear()
    aprhost("convert", REPOSITORY, here / "n.gguf")
    assert hub.requests == []


def test_a_local_path_wins(aprhost, hub, tiny_folder, tiny_files, here):
    hub.publish(tiny_files)
    for name in (REPOSITORY, f"hf.co/{REPOSITORY}"):
        shutil.copytree(tiny_folder, here / name)
        reply(aprhost, name)
    assert hub.requests == []
    reply(aprhost, f"hf://{REPOSITORY}")
    assert "model.safetensors" in hub.downloads()


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("runs/step-10", "hf://runs/step-10"),
        ("runs/a/m.gguf", ""),
        ("rusn/m.gguf", ""),
        ("rusn/step-10/", ""),
        ("models/tiny", ""),
        ("./org/model", ""),
        ("../org/model", ""),
        ("/org/model", ""),
        ("my runs/tiny", ""),
        ("llama3.2:3b", "ORG/REPO"),
    ],
)
def test_a_mistyped_path_is_not_sent_to_the_hub(aprhost, hub, here, name, hint):
    (here / "runs").mkdir()
    message = aprhost.refusal("inspect", name, status=3)
    assert f"{name}: No such file" in message and hint in message and hub.requests == []


def test_a_name_that_is_nowhere_is_told_so(aprhost, cache):
    message = aprhost.refusal("inspect", "rusn/step-10", status=11)
    assert "rusn/step-10 is not a local file or folder" in message and "check its name" in message
    assert not cache.parent.exists()


def test_a_folder_stands_for_its_one_model(aprhost, hub, tiny_folder, tiny_gguf, here):
    expected, folder = reply(aprhost, tiny_gguf), here / REPOSITORY
    folder.mkdir(parents=True)
    shutil.copy(tiny_folder / "config.json", folder)
    shutil.copy(tiny_gguf, folder / "m-Q8_0.gguf")
    for other in ("mmproj-F16.gguf", "mtp-m-Q4_0.gguf", "._m-Q8_0.gguf", "README.md"):
        (folder / other).write_bytes(b"other")
    assert reply(aprhost, folder) == expected
    (folder / "m-Q4_0.gguf").write_bytes(b"other")
    assert "m-Q4_0.gguf, m-Q8_0.gguf" in aprhost.refusal("inspect", folder, status=2)
    assert reply(aprhost, f"{REPOSITORY}:q8_0") == expected
    assert "no Q6_K file" in aprhost.refusal("inspect", f"{REPOSITORY}:Q6_K", status=3)
    shutil.copytree(tiny_folder, folder, dirs_exist_ok=True)
    assert aprhost.json("inspect", folder)["format"] == "safetensors"
    assert hub.requests == []


# What llama.cpp's common/download.cpp never takes for the model.
ACCESSORIES = [f"{kind}-m-Q4_0.gguf" for kind in ("mtp", "eagle3", "dflash", "dspark", "mmproj", "imatrix")]


@pytest.mark.parametrize(
    "other", [*ACCESSORIES, "MTP/m-Q4_0-MTP.gguf", "m-draft-Q4_0.gguf", "m-Q4_0.imatrix.gguf"]
)
def test_an_accessory_is_never_the_model(aprhost, hub, other):
    hub.publish({"m-Q8_0.gguf": b"model", other: b"other", other.replace("Q4_0", "Q8_0"): b"another"})
    for suffix in (":Q8_0", ""):
        assert aprhost.json("pull", REPOSITORY + suffix)["files"] == ["m-Q8_0.gguf"]
    assert "no Q4_0 file" in aprhost.refusal("pull", f"{REPOSITORY}:Q4_0", status=11)
    assert aprhost.json("pull", f"{REPOSITORY}/{other}")["files"] == [other]
    if other in ACCESSORIES:
        assert [row["reference"] for row in aprhost.json("list")] == [f"hf://{REPOSITORY}/m-Q8_0.gguf"]


@pytest.mark.parametrize(
    ("suffix", "expected", "others"),
    [
        ("", "m-MTP-Q4_K_M.gguf", ["m-MTP-Q8_0.gguf", "mtp-m-Q4_K_M.gguf"]),
        ("", "m-Q4_K_M.gguf", ["m-MTP-Q4_K_M.gguf"]),
        ("", "m-IQ4_XS-imatrix.gguf", ["m-imatrix.gguf"]),
        ("", "m-Q8_0.gguf", ["m-f16.gguf"]),
        ("", "m-UD-Q4_K_XL.gguf", ["m-UD-Q2_K_XL.gguf", "mtp-m.gguf", "mmproj-F16.gguf"]),
        (":Q4_K_M", "m-Q4_K_M.gguf", ["m-UD-Q4_K_M.gguf"]),
        (":UD-Q4_K_M", "m-UD-Q4_K_M.gguf", ["m-Q4_K_M.gguf"]),
        (":COMPACT", "m-Compact.gguf", ["m-I-Compact.gguf"]),
        (":Q4_K_XL", "UD-Q4_K_XL/m-00001-of-00001.gguf", ["m-Q4_K_M.gguf"]),
    ],
)
def test_the_model_is_found_among_files_as_publishers_name_them(aprhost, hub, suffix, expected, others):
    hub.publish({name: name.encode() for name in [expected, *others]})
    assert aprhost.json("pull", REPOSITORY + suffix)["files"] == [expected]


def test_variables_in_the_caches_path_are_expanded(aprhost, hub, tmp_path):
    hub.publish({"m.gguf": b"weights"})
    env = {"ROOT": str(tmp_path), "PART": "a", "HF_HOME": "$ROOT/${PART}b/$NOT_SET"}
    assert aprhost.json("pull", REPOSITORY, env=env)["path"].startswith(f"{tmp_path}/ab/$NOT_SET/hub/")


def test_an_index_without_weights_does_not_hide_a_gguf(aprhost, hub, tiny_gguf, tmp_path):
    index = b'{"weight_map": {"a": "model-00001-of-00002.safetensors"}}'
    files = {"model.safetensors.index.json": index, "m-Q4_K_M.gguf": tiny_gguf.read_bytes()}
    hub.publish(files)
    assert aprhost.json("pull", "org/model")["files"] == ["m-Q4_K_M.gguf"]
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    assert aprhost("tensors", tmp_path).stdout == aprhost("tensors", tiny_gguf).stdout


def test_a_folder_that_only_stands_for_a_repository_is_told_apart(aprhost, hub, cache, monkeypatch, tmp_path):
    hub.publish({"m.gguf": b"weights"})
    aprhost("pull", "org/model")
    assert "aprhost list" in aprhost.refusal("inspect", cache, status=4)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "org/model").mkdir(parents=True)
    assert "write hf://org/model" in aprhost.refusal("inspect", "org/model", status=4)
