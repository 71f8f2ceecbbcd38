"""A model's name and licence, against llama.cpp's reading of a card and huggingface_hub's."""

import shutil

import gguf
import huggingface_hub
import pytest
from support import apr
from support.files import gguf_keys
from support.tiny import write_tiny

CARD = """---
# Written by a trainer.
base_model: [someone/base]
extra_gated_fields:
  license: checkbox
  name: text
model_name: "Café: 135M"
license: other
license_name: >-
  tongyi-qianwen
license_link: https://example.com/LICENSE?a=1#b
---
# Title
license: mit
"""


def card_keys(path):
    keys = gguf_keys(path)
    names = ["general.name", "general.license", "general.license.name", "general.license.link"]
    return [keys[name][1] if name in keys else None for name in names]


def with_card(folder, text):
    folder.parent.mkdir(parents=True, exist_ok=True)
    (write_tiny(folder) / "README.md").write_bytes(text.encode())
    return folder


@pytest.mark.parametrize(
    "save",
    [str, lambda text: "\ufeff\n" + text.replace("\n", "\r\n"), lambda text: text.replace("  ", "\t")],
    ids=["clean", "bom-and-crlf", "tabs"],
)
def test_the_card_gives_the_keys_that_llama_cpp_takes_from_it(aprhost, tmp_path, save):
    theirs = gguf.Metadata.load(model_path=with_card(tmp_path / "clean", CARD))
    aprhost("convert", with_card(tmp_path / "saved", save(CARD)), tmp_path / "m.gguf")
    assert card_keys(tmp_path / "m.gguf") == [
        theirs.name,
        theirs.license,
        theirs.license_name,
        theirs.license_link,
    ]


def test_they_travel_through_every_format(aprhost, tmp_path):
    source = with_card(tmp_path / "source", "---\nmodel_name: Small\nlicense:\n- mit\n- apache-2.0\n---\n")
    for output in ["m.apr", "m.safetensors", "folder", "m.gguf", "folder"]:
        aprhost("convert", source, tmp_path / output, "--force")
        source = tmp_path / output
    keys, _ = apr.parse((tmp_path / "m.apr").read_bytes())
    assert (
        [keys["name"], keys["license"]] == card_keys(tmp_path / "m.gguf")[:2] == ["Small", "mit,apache-2.0"]
    )
    card = huggingface_hub.ModelCard.load(tmp_path / "folder/README.md").data
    assert (card.model_name, card.license) == ("Small", ["mit", "apache-2.0"])


@pytest.mark.parametrize(
    ("folder", "header", "name"),
    [
        ("models--org--Tiny-1B/snapshots/0123abc", "", "Tiny-1B"),
        ("Tiny-1B", "", "Tiny-1B"),
        ("checkpoint-500", "model-index:\n- results: []\n  name: tuned\n", "tuned"),
    ],
)
def test_a_name_that_the_card_does_not_state(aprhost, tmp_path, folder, header, name):
    aprhost("convert", with_card(tmp_path / folder, f"---\nlicense: mit\n{header}---\n"), tmp_path / "m.gguf")
    assert card_keys(tmp_path / "m.gguf") == [name, "mit", None, None]


@pytest.mark.parametrize("fault", ["tags: [a, b\n", "a: b: c\n", "a: " + "[" * 100_000 + "\n"], ids=len)
def test_a_broken_card_stops_nothing(aprhost, tmp_path, fault):
    source = with_card(tmp_path / "source", f"---\nlicense: mit\nlanguage: en\n{fault}---\n")
    assert "README.md" in aprhost("convert", source, tmp_path / "m.gguf").stderr
    assert card_keys(tmp_path / "m.gguf")[1] == "mit"


def test_an_edited_card_counts_and_is_never_replaced(aprhost, tmp_path):
    source, folder = with_card(tmp_path / "source", CARD), tmp_path / "folder"
    aprhost("convert", source, folder)
    (folder / "README.md").write_text("---\nlicense: mit\n---\nMy notes.\n")
    assert "'README.md'" in aprhost.refusal("convert", source, folder, "--force", status=5)
    aprhost("convert", folder, tmp_path / "m.gguf")
    assert card_keys(tmp_path / "m.gguf")[:2] == ["Café: 135M", "mit"]


def test_a_card_beside_a_lone_file_is_not_its_card(aprhost, tmp_path):
    aprhost("convert", write_tiny(tmp_path / "source"), tmp_path / "lone.safetensors")
    shutil.copy(with_card(tmp_path / "other", CARD) / "README.md", tmp_path)
    aprhost("convert", tmp_path / "lone.safetensors", tmp_path / "m.gguf")
    assert card_keys(tmp_path / "m.gguf") == [None] * 4
