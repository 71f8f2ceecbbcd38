"""Which files a reference names."""

import json
from pathlib import Path

import pytest

REF = "hf://org/model"
SMALL = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "vocab.txt",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "chat_template.jinja",
    "chat_template.json",
]
CLUTTER = ["README.md", "pytorch_model.bin", "consolidated.safetensors", "onnx/config.json"]
GGUFS = [
    "m-Q4_K_M.gguf",
    "m-q8_0.gguf",
    "m-q8_0-00001-of-00002.gguf",
    "m-q8_0-00002-of-00002.gguf",
    "m.BF16.gguf",
    "m-F16.gguf",
    "mmproj-m-F16.gguf",
    "m-Q4_0.gguf",
    "m-Q4_0_4_4.gguf",
    "Q6_K/m-00001-of-00002.gguf",
    "Q6_K/m-00002-of-00002.gguf",
    "a b#?%é.gguf",
    "config.json",
]


def files(names):
    return {name: f"the content of {name}".encode() for name in names}


def index(*shards):
    weights = {f"w{i}": shard for i, shard in enumerate(shards)}
    return {"model.safetensors.index.json": json.dumps({"weight_map": weights}).encode()}


def stored(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("listing", [True, False])
def test_a_folder_gets_its_weights_and_their_siblings_only(aprhost, hub, cache, listing):
    hub.listing = listing
    wanted = files([*SMALL, "model.safetensors"] + ["qwen.tiktoken"] * listing)
    commit = hub.publish({**files([*CLUTTER, "m-Q4_K_M.gguf"]), **wanted})
    assert aprhost("pull", REF).stdout == f"{cache / 'snapshots' / commit}\n"
    assert stored(cache / "snapshots" / commit) == wanted
    assert hub.downloads() == sorted(wanted)


@pytest.mark.parametrize("listing", [True, False])
def test_shards_are_found_by_their_index(aprhost, hub, listing):
    hub.listing = listing
    shards = ["a.safetensors", "b.safetensors"]
    wanted = {**files(["config.json", *shards]), **index(*shards, shards[0])}
    hub.publish({**files(CLUTTER), **wanted})
    assert stored(Path(aprhost.json("pull", REF)["path"])) == wanted


def test_a_missing_shard_is_named_before_any_is_downloaded(aprhost, hub):
    hub.publish({**files(["config.json", "a.safetensors"]), **index("a.safetensors", "b.safetensors")})
    assert "'b.safetensors'" in aprhost.refusal("pull", REF, status=11)
    assert "a.safetensors" not in hub.downloads()


@pytest.mark.parametrize("suffix", ["", "/model.safetensors.index.json"])
def test_a_tokenizer_comes_without_weights(aprhost, hub, suffix):
    hub.publish({**files([*SMALL, "a.safetensors"]), **index("a.safetensors")})
    assert stored(Path(aprhost.json("pull", REF + suffix, "--no-weights")["path"])) == files(SMALL)


def test_a_tokenizer_inside_a_gguf_brings_the_file(aprhost, hub):
    hub.publish(files(GGUFS))
    assert aprhost.json("pull", REF, "--no-weights")["files"] == ["m-Q4_K_M.gguf"]


@pytest.mark.parametrize(
    ("suffix", "expected"),
    [
        ("", ["m-Q4_K_M.gguf"]),
        (":Q8_0", ["m-q8_0.gguf"]),
        (":f16", ["m-F16.gguf"]),
        ("@main:Q4_0", ["m-Q4_0.gguf"]),
        (":Q4_0@main", ["m-Q4_0.gguf"]),
        (":Q6_K", ["Q6_K/m-00001-of-00002.gguf", "Q6_K/m-00002-of-00002.gguf"]),
        ("/Q6_K/", ["Q6_K/m-00001-of-00002.gguf", "Q6_K/m-00002-of-00002.gguf"]),
        ("/m-q8_0-00002-of-00002.gguf", ["m-q8_0-00001-of-00002.gguf", "m-q8_0-00002-of-00002.gguf"]),
        ("/a b#?%é.gguf", ["a b#?%é.gguf"]),
    ],
)
def test_one_gguf_is_picked(aprhost, hub, cache, suffix, expected):
    commit = hub.publish(files(GGUFS))
    assert aprhost.json("pull", REF + suffix)["path"] == str(cache / "snapshots" / commit / expected[0])
    assert stored(cache / "snapshots" / commit) == files(expected)


def test_the_only_gguf_needs_no_type(aprhost, hub):
    hub.publish(files(["m-Q8_0.gguf"]))
    assert aprhost.json("pull", REF)["files"] == ["m-Q8_0.gguf"]


def test_no_choice_is_guessed(aprhost, hub):
    hub.publish(files(["a-Q8_0.gguf", "b-Q8_0.gguf"]))
    assert "a-Q8_0.gguf, b-Q8_0.gguf" in aprhost.refusal("pull", REF, status=11)
    assert "several files" in aprhost.refusal("pull", REF + ":Q8_0", status=2)
    assert "no file 'c.gguf'" in aprhost.refusal("pull", REF + "/c.gguf", status=11)
    hub.publish(files(["config.json", "pytorch_model.bin"]))
    assert "only config.json, pytorch_model.bin" in aprhost.refusal("pull", REF, status=11)
    assert hub.downloads() == []


def test_a_mirror_without_listings_needs_a_ggufs_name(aprhost, hub):
    hub.listing = False
    hub.publish(files(GGUFS))
    assert "hf://ORG/REPO/FILE" in aprhost.refusal("pull", REF + ":Q6_K", status=11)
    assert len(aprhost.json("pull", REF + "/Q6_K/m-00001-of-00002.gguf")["files"]) == 2


@pytest.mark.parametrize(
    ("written", "revision"), [("v1.0", "v1.0"), ("refs/pr/7", "refs/pr/7"), ("a%2Fb", "a/b")]
)
def test_revisions(aprhost, hub, cache, written, revision):
    commit = hub.publish({"m.gguf": b"old"}, revision)
    hub.publish({"m.gguf": b"new"})
    for name in (written, commit):
        assert Path(aprhost.json("pull", f"{REF}@{name}/m.gguf")["path"]).read_bytes() == b"old"
    assert stored(cache / "refs") == {revision: commit.encode()}


@pytest.mark.parametrize(
    "reference",
    ["hf://", "hf://gpt2", "hf://../x", "hf://a/..", "hf://a--b/c", "hf://a b/c"]
    + [REF + suffix for suffix in ("@", "@..", "@..%2Fx", ":", ":a:b", ":Q8_0/f", "/../f", "//f", "/a\nb")],
)
def test_a_bad_reference_is_refused_without_a_request(aprhost, hub, reference):
    assert "the form is hf://ORG/REPO" in aprhost.refusal("pull", reference, status=2)
    assert hub.requests == []


def test_no_name_from_the_hub_leads_outside_the_cache(aprhost, hub, tmp_path):
    outside = "../../../../../escaped"
    hub.publish(files([f"{outside}-Q4_K_M.gguf", "config.json"]))
    assert "unsafe file name" in aprhost.refusal("pull", REF, status=11)
    for shard in (f"{outside}.safetensors", str(tmp_path / "escaped.safetensors")):
        hub.publish({**files(["config.json", shard]), **index(shard)})
        assert "not a file of its folder" in aprhost.refusal("pull", REF, status=4)
    hub.publish(files(["m.gguf"]))
    for header, what in (("X-Repo-Commit", "commit"), ("X-Linked-Etag", "hash"), ("X-Linked-Size", "size")):
        hub.headers = {header: outside}
        assert f"no valid {what}" in aprhost.refusal("pull", REF + "/m.gguf", status=10)
    assert not list(tmp_path.rglob("escaped*"))


def test_additional_chat_templates_come_along(aprhost, hub):
    name = "additional_chat_templates/tool_use.jinja"
    hub.publish(files([*SMALL, "model.safetensors", name]))
    assert name in aprhost.json("pull", REF)["files"]


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("padding", "cause"), [(0, "more than 1000 pages"), (33 << 20, "longer than 64 MiB")]
)
def test_a_listing_that_never_ends_is_refused(aprhost, hub, padding, cause):
    listing = b'[{"type": "directory", "path": "a", "note": "%b"}]' % (b"x" * padding)

    def page(request, *_):
        request.reply(200, {"Link": f'<{request.path}>; rel="next"'}, listing)

    hub.publish(files(["config.json"]))
    hub.send_page = page
    assert cause in aprhost.refusal("pull", REF, status=10)
