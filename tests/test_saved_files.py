"""Files as people save and arrange them give the results of clean ones. Names stay in their folder."""

import json
import shutil

import numpy as np
import pytest
from support.files import raw_safetensors, rewrite_gguf
from support.tiny import write_tiny

OUTPUTS = ["m.gguf", "m.apr", "m.safetensors", "folder"]
MESSAGES = json.dumps({"messages": [{"role": "user", "content": "thé\nfox"}]}, indent=1)
RUN = ["-n", 4, "--threads", 1]


def as_notepad_saves(path):
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))


def reply(aprhost, model, *flags, before=()):
    result = aprhost.json(*before, "run", model, *RUN, *(flags or ["-p", "thé\nfox"]))
    return result["prompt_tokens"], result["tokens"]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return write_tiny(tmp_path_factory.mktemp("clean"))


def test_a_models_files_with_a_bom_and_crlf(aprhost, clean, tmp_path):
    folder = shutil.copytree(clean, tmp_path / "m")
    (folder / "manifest.toml").write_text(aprhost("manifest", clean).stdout)
    (folder / "model.safetensors").rename(folder / "shard.safetensors")
    index = {"weight_map": {"lm_head.weight": "shard.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=1))
    for path in folder.iterdir():
        if path.suffix != ".safetensors":
            as_notepad_saves(path)
    assert reply(aprhost, folder) == reply(aprhost, clean)
    assert aprhost("manifest", folder).stdout == aprhost("manifest", clean).stdout


def test_a_pattern_on_its_own_line_in_a_manifest_with_crlf(aprhost, clean, tmp_path):
    aprhost("convert", clean, tmp_path / "m.gguf")
    dropped = dict.fromkeys(["tokenizer.ggml.pre", "aprhost.tokenizer", "aprhost.probes"])
    old = rewrite_gguf(tmp_path / "m.gguf", tmp_path / "old.gguf", dropped)
    manifest = tmp_path / "old.gguf.manifest.toml"
    manifest.write_text("[tokenizer]\npattern = '''\nh'''\n")
    as_notepad_saves(manifest)
    letters = [aprhost.json("tokenize", clean, "-p", letter)[0] for letter in "the"]
    assert (
        aprhost.json("tokenize", old, "-p", "the") == letters != aprhost.json("tokenize", clean, "-p", "the")
    )


@pytest.mark.parametrize(
    ("flag", "text"), [("-f", "thé\nfox"), ("--messages", MESSAGES)], ids=["prompt", "messages"]
)
def test_input_with_a_bom_and_crlf_behind_a_link(aprhost, clean, tmp_path, flag, text):
    (tmp_path / "my résumé").write_text(text)
    as_notepad_saves(tmp_path / "my résumé")
    (tmp_path / "à lire").symlink_to("my résumé")
    assert reply(aprhost, clean, flag, tmp_path / "à lire") == reply(aprhost, clean)


def test_ids_with_a_bom_and_crlf(aprhost, clean, tmp_path):
    ids, logits = tmp_path / "ids.json", tmp_path / "out put é.npy"
    ids.write_text("[1,\n2]\n")
    results = []
    for _ in range(2):
        aprhost("trace", clean, "--ids", ids, "--logits", logits, "--threads", 1)
        results.append(np.load(logits))
        as_notepad_saves(ids)
    assert np.array_equal(*results)


def test_utf16_is_named(aprhost, clean, tmp_path):
    (tmp_path / "prompt").write_text("the fox", encoding="utf-16")
    assert "save it as UTF-8" in aprhost.refusal("run", clean, "-f", tmp_path / "prompt", status=2)
    folder = shutil.copytree(clean, tmp_path / "m")
    (folder / "config.json").write_text((clean / "config.json").read_text(), encoding="utf-16")
    message = aprhost.refusal("run", folder, "-p", "a", status=4)
    assert "config.json" in message and "UTF-8" in message


def test_plugins_with_edited_manifests_in_a_linked_folder(aprhost, build, clean, tmp_path):
    folder = tmp_path / "mes extensions é"
    folder.mkdir()
    for manifest in (build / "plugins").glob("*/*.plugin.toml"):
        as_notepad_saves(folder / shutil.copy(manifest, folder))
    for library in (build / "plugins").glob("*/*.so"):
        (folder / library.name).symlink_to(library)
    (tmp_path / "link").symlink_to(folder)
    assert reply(aprhost, clean, before=["--plugins", tmp_path / "link"]) == reply(aprhost, clean)


@pytest.mark.parametrize("output", OUTPUTS)
def test_paths_with_spaces_accents_and_links(aprhost, clean, tmp_path, output):
    real, linked = tmp_path / "mes modèles 世界 (1)", tmp_path / "lien e\u0301"
    real.mkdir()
    linked.symlink_to(real)
    (real / "source").symlink_to(clean)
    aprhost("convert", linked / "source", linked / f"l'été {output}")
    (tmp_path / "no extension").symlink_to(real / f"l'été {output}")
    for model in [linked / f"l'été {output}", tmp_path / "no extension"]:
        assert reply(aprhost, model) == reply(aprhost, clean)
        aprhost("validate", model)


def test_a_vocabulary_file_stands_for_its_folder_without_the_weights(aprhost, clean, tmp_path):
    folder = shutil.copytree(clean, tmp_path / "m")
    (folder / "model.safetensors").write_bytes(raw_safetensors({})[:-1])
    aprhost.refusal("tokenize", folder, "-p", "the", status=4)
    assert aprhost.json(
        "tokenize", folder / "tokenizer.json", "--messages", "-", stdin=MESSAGES
    ) == aprhost.json("tokenize", clean, "--messages", "-", stdin=MESSAGES)


@pytest.mark.parametrize("name", ["../../../escaped", "x/../../../../escaped", "a\0b"])
def test_a_templates_name_does_not_become_a_path(aprhost, clean, tmp_path, name):
    folder = shutil.copytree(clean, tmp_path / "m")
    (folder / "chat_template.jinja").unlink()
    templates = {name: "a", "default": "{{ messages[-1].content }}"}
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": templates}))
    aprhost("convert", folder, tmp_path / "m.gguf")
    foreign = rewrite_gguf(tmp_path / "m.gguf", tmp_path / "n.gguf", {"aprhost.source": None})
    aprhost("convert", foreign, tmp_path / "a/b/c/out")
    assert aprhost.json("manifest", tmp_path / "a/b/c/out")["tokenizer"]["chat_templates"][name] == "a"
    assert not list(tmp_path.rglob("escaped*"))


@pytest.mark.parametrize("library", ["../a.so", "/a.so", "a.so\\u0000b"])
def test_a_plugins_library_lies_beside_its_manifest(aprhost, build, tmp_path, library):
    manifest = (build / "plugins/formats/aprhost-gguf.plugin.toml").read_text()
    (tmp_path / "a.plugin.toml").write_text(manifest.replace("aprhost-gguf.so", library))
    result = aprhost("--add-plugins", tmp_path, "plugins")
    assert "must name a file beside the manifest" in result.stdout + result.stderr
