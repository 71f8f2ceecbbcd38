"""What an output's name asks for."""

import os
import stat

import pytest
from support.abi import FIXTURES

MODEL = FIXTURES / "v1-bf16.gguf"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "arguments",
    [
        *[[name] for name in ["out.ggfu", "out.onnx", "out.h5", "out.Q4_K_M", "out.gguf.tmp", "gguf", "APR"]],
        ["out", "--quantize", "q4_k_m"],
        ["out/", "--stage", "quantize:type=q8_0"],
    ],
)
def test_a_name_that_does_not_say_what_is_meant_is_refused(aprhost, arguments):
    message = aprhost.refusal("convert", MODEL, *arguments, status=2)
    assert all(extension in message for extension in [".gguf", ".apr", ".safetensors"])
    assert os.listdir() == []


@pytest.mark.parametrize(
    "arguments",
    [
        *[
            [name]
            for name in ["out", "Qwen2.5-0.5B", "Llama-3.2-1B-Instruct", "tuned.v2", "a.b/c", "out.onnx/"]
        ],
        ["out", "--quantize", "bf16"],
        ["out", "--quantize", "q8_0", "--lossless"],
        ["out", "--quantize", "q8_0", "--portable"],
    ],
)
def test_names_of_folders(aprhost, arguments):
    aprhost("convert", MODEL, *arguments)
    assert "config.json" in os.listdir(arguments[0])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["out.onnx"], ".gguf"),
        (["out", "--quantize", "q8_0"], ".gguf"),
        (["m.gguf", "--quantize", "q4km"], "q4_k_m"),
        (["m.gguf", "--stage", "polish"], "polish"),
    ],
)
def test_the_request_is_judged_before_the_source_is_fetched(aprhost, arguments, cause):
    assert cause in aprhost.refusal("convert", "hf://some/model", *arguments, "--offline", status=2)


def test_a_folder_that_exists_may_have_any_name(aprhost):
    os.mkdir("model.hf")
    aprhost("convert", MODEL, "model.hf")
    assert "config.json" in os.listdir("model.hf")


@pytest.mark.parametrize("name", ["M.GGUF", "m.Apr", "Qwen2.5-0.5B.SafeTensors"])
def test_extensions_in_any_case(aprhost, name):
    assert aprhost.json("convert", MODEL, name)["format"] == name.rpartition(".")[2].lower()


@pytest.mark.parametrize(("name", "mode"), [("m.gguf", 0o600), ("folder", 0o700)])
def test_a_private_output_stays_private_when_it_is_replaced(aprhost, name, mode):
    aprhost("convert", MODEL, name)
    os.chmod(name, mode)
    aprhost("convert", MODEL, name, "--force")
    assert stat.S_IMODE(os.stat(name).st_mode) == mode


def test_a_link_is_replaced_and_not_what_it_leads_to(aprhost, tmp_path):
    (tmp_path / "blob").write_text("shared")
    os.symlink("blob", "m.gguf")
    aprhost("convert", MODEL, "m.gguf", "--force")
    assert (tmp_path / "blob").read_text() == "shared" and not os.path.islink("m.gguf")
