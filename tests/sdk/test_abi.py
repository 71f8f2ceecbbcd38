"""What version 1 made still works: its headers, plugins built from them, and its converted files."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.abi import FIXTURES, proxy, read_headers
from support.logits import largest_difference, trace

ROOT = Path(__file__).resolve().parents[2]
ABI = ROOT / "sdk/include/aprhost/abi"
PROMPT = json.loads((FIXTURES / "v1.json").read_text())
MODEL = FIXTURES / "v1-bf16.gguf"
RELEASES = ["", "shorter", "longer"]


def test_the_headers_have_only_grown():
    old_structs, old_others = read_headers(ROOT / "tests/sdk/abi1")
    structs, others = read_headers(ROOT / "sdk/include")
    assert "#define APRH_ABI_VERSION 1" in old_others and "aprh_tensor" in old_structs
    assert old_others - others == set()
    for name, fields in old_structs.items():
        can_grow = fields[0] == "uint32_t struct_size"
        assert structs[name][: len(fields) if can_grow else None] == fields, name


@pytest.mark.parametrize("header", sorted(str(path.relative_to(ABI)) for path in ABI.rglob("*.h")))
@pytest.mark.parametrize("language", ["cc -x c -std=c11", "c++ -x c++ -std=c++20"])
def test_each_header_stands_alone(header, language):
    flags = ["-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{ROOT}/sdk/include", "-"]
    subprocess.run(
        [*language.split(), *flags], input=f'#include "aprhost/abi/{header}"\n', text=True, check=True
    )


@pytest.mark.parametrize("name", ["v1-bf16.gguf", "v1-bf16.apr", "v1-q8_0.safetensors"])
def test_a_file_of_version_1_still_opens(aprhost, name, tmp_path):
    path = FIXTURES / name
    assert aprhost.json("tokenize", path, "-p", PROMPT["text"]) == PROMPT["ids"]
    logits = trace(aprhost, path, PROMPT["ids"], "--backend", "reference")
    assert largest_difference(np.load(path.with_suffix(".npy")), logits) < 1e-3
    validation = aprhost("validate", path, "--json")
    assert validation.stderr == ""  # An entry that no longer applies would give a notice.
    assert {"hashes", "source", "tokenizer"} <= {
        check["name"] for check in json.loads(validation.stdout)["checks"] if check["outcome"] == "passed"
    }
    aprhost("convert", path, tmp_path / ("back.gguf" if path.suffix == ".safetensors" else "back"))


@pytest.mark.parametrize("release", RELEASES)
def test_a_format_of_another_release(aprhost, build, tmp_path, release):
    folder, env = proxy(build, "format", release)
    report = aprhost.json("--add-plugins", folder, "convert", MODEL, tmp_path / "by-proxy.gguf", env=env)
    assert report["plan"][0]["step"] == "read proxy" and report["format"] == "proxy"
    aprhost("convert", MODEL, tmp_path / "direct.gguf")
    assert (tmp_path / "by-proxy.gguf").read_bytes() == (tmp_path / "direct.gguf").read_bytes()


def test_a_format_whose_table_ends_before_the_writer(aprhost, build, tmp_path):
    folder, env = proxy(build, "format", "shorter")
    env["APRHOST_TEST_READ_ONLY"] = "1"
    report = aprhost.json("--add-plugins", folder, "convert", MODEL, tmp_path / "out.gguf", env=env)
    assert report["plan"][0]["step"] == "read proxy" and report["format"] == "gguf"


@pytest.mark.parametrize("release", RELEASES)
def test_a_tokenizer_of_another_release(aprhost, build, release):
    folder, env = proxy(build, "tokenizer", release)
    result = aprhost("--add-plugins", folder, "-v", "tokenize", MODEL, "-p", PROMPT["text"], env=env)
    assert json.loads(result.stdout) == PROMPT["ids"] and "aprhost-proxy.so" in result.stderr


@pytest.mark.parametrize("release", RELEASES)
def test_a_backend_of_another_release(aprhost, build, release):
    folder, env = proxy(build, "backend", release)
    command = ["--add-plugins", folder, "run", MODEL, "--raw", "-p", PROMPT["text"], "-n", 6, "--ignore-eos"]
    command += ["--threads", 1, "--backend"]
    expected = aprhost.json(*command, "reference", env=env)["tokens"]
    assert expected[0] == np.load(MODEL.with_suffix(".npy"))[-1].argmax()
    # The shorter table cannot move its cache, so this swap replays the tokens.
    assert aprhost.json(*command, "proxy", "--swap-backend", "reference@3", env=env)["tokens"] == expected
    devices = aprhost.json("--plugins", folder, "plugins", env=env)["devices"]
    assert devices == [{"name": "proxy:0", "kind": "cpu", "memory_bytes": 0, "description": "a proxy"}]


@pytest.mark.parametrize("release", RELEASES)
def test_a_stage_of_another_release(aprhost, build, tmp_path, release):
    folder, env = proxy(build, "stage", release)
    for name in ("proxy", "cast"):
        aprhost(
            "--add-plugins",
            folder,
            "convert",
            MODEL,
            tmp_path / f"{name}.gguf",
            "--stage",
            f"{name}:type=f32",
            env=env,
        )
    assert (tmp_path / "proxy.gguf").read_bytes() == (tmp_path / "cast.gguf").read_bytes()
