"""Past each limit of docs/limits.md comes a refusal that names it, within a cap on memory and CPU time.

A case makes its input in the current folder and returns the command's arguments.
"""

import base64
import json
import os
import resource
import shutil
import struct
import subprocess
import zlib
from pathlib import Path

import pytest
from fuzz.corpus import gguf_file, packed
from support import apr
from support.files import raw_safetensors
from support.tiny import write_tiny
from support.vocabularies import write_folder

# AddressSanitizer cannot start under the cap.
pytestmark = pytest.mark.heavy

MIB = 1 << 20
WORDS = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": []}


def file(name, head, size=0):
    """Past `head` come zeros, which take no room on the disk."""
    Path(name).write_bytes(head.encode() if isinstance(head, str) else head)
    os.truncate(name, max(size, os.path.getsize(name)))
    return name


def inspect(head, size=0, name="m"):
    return ["inspect", file(name, head, size)]


def gguf(tensor_count, key_count, rest=b"", size=0):
    return inspect(b"GGUF" + struct.pack("<IQQ", 3, tensor_count, key_count) + rest, size)


def gguf_array(body, size=0):
    return gguf(0, 1, packed("k")[1] + struct.pack("<I", 9) + body, size)


def apr_header(tensor_count, metadata_bytes):
    end = 64 + metadata_bytes
    head = struct.pack("<4sBBHIQIQQ", b"APR", 2, 0, 0x400, tensor_count, 64, metadata_bytes, end, end)
    return inspect(head + struct.pack("<I", zlib.crc32(head + bytes(20))), end + 4)


def shaped(shape):
    return inspect(raw_safetensors({"t": {"dtype": "U8", "shape": shape, "data_offsets": [0, 1]}}, b"1"))


def entry_of_size(size):
    payload = base64.b64encode(struct.pack("<Q", size) + zlib.compress(b"")).decode()
    # The digits are the hash of nothing: there are no tensors.
    return inspect(raw_safetensors({"__metadata__": {"aprhost.assets": f"1:2d06800538d394c2:{payload}"}}))


def tokenize(*flags, model=(), files=(), **parts):
    description = {"model": WORDS | dict(model), **parts}
    write_folder(Path("m"), **{"tokenizer_json": description, **dict(files)})
    return ["tokenize", "m", *(flags or ["-p", "a"])]


def sized(arguments, name, size):
    file(name, b"", size)
    return arguments


def replacing(content, pattern=None):
    return {"type": "Replace", "pattern": pattern or {"String": "a"}, "content": content}


def sequence(key, step, count):
    return {"type": "Sequence", key: [step] * count}


def surrounding(parts, ids):
    single = [{"SpecialToken": {"id": "s"}}] * parts + [{"Sequence": {}}]
    return {"type": "TemplateProcessing", "single": single, "special_tokens": {"s": {"ids": [0] * ids}}}


def many_merges():
    write_folder(Path("m"), vocab_json=WORDS["vocab"], merges_txt="a b\n" * (4 * MIB + 1))
    return ["tokenize", "m", "-p", "a"]


def many_prefixes():
    added = [{"id": 3 + i, "content": f"{i:04}".ljust(4096, "a"), "special": True} for i in range(1100)]
    return tokenize(added_tokens=added)


def charsmap(replacement):
    blob = base64.b64encode(struct.pack("<II", 4, 0) + replacement).decode()
    return tokenize(normalizer={"type": "Precompiled", "precompiled_charsmap": blob})


def manifest(text):
    return tokenize(files={"manifest_toml": text})


ECHO = "{{ messages[-1].content }}"


def messages(text):
    return tokenize("--messages", file("chat.json", text), files={"chat_template_jinja": ECHO})


def template(source):
    chat = file("chat.json", '[{"role": "user", "content": "a"}]')
    return tokenize("--messages", chat, files={"chat_template_jinja": source})


def repeated(start, step, count=999):
    loop = f"{{% for i in range({count}) %}}{{% set ns.x = {step} %}}{{% endfor %}}"
    return template(f"{{% set ns = namespace(x={start}) %}}{loop}")


def settings(**changes):
    return ["run", write_tiny(Path("m"), **changes), "-p", "a"]


# By name: the exit code, a part of the message, and the case.
CASES = {
    "GGUF tensors": (4, "limit is 1048576", lambda: gguf(MIB + 1, 0)),
    "GGUF keys": (4, "limit is 65536", lambda: gguf(0, 65537)),
    "GGUF name": (4, "limit is 65535", lambda: inspect(gguf_file({"k" * 65536: 1}))),
    "GGUF rank": (4, "limit is 4", lambda: inspect(gguf_file({}, [("t", 0, [1] * 5, 4)]))),
    "GGUF levels": (4, "limit is 16", lambda: gguf_array(struct.pack("<IQ", 9, 1) * 99)),
    "GGUF strings": (4, "limit is 8388608", lambda: gguf_array(struct.pack("<IQ", 8, 8 * MIB + 1), 65 * MIB)),
    "GGUF shards": (4, "limit is 99999", lambda: inspect(gguf_file({"split.count": 100000}))),
    "APR tensors": (4, "limit is 1048576", lambda: apr_header(MIB + 1, 2)),
    "APR metadata": (4, "limit is 100000000", lambda: apr_header(0, 100_000_001)),
    "APR keys": (4, "limit is 4096", lambda: inspect(apr.build(dict.fromkeys(range(4097), 0), {}))),
    "SafeTensors header": (
        4,
        "limit is 100000000",
        lambda: inspect(struct.pack("<Qc", 10**8 + 1, b"{"), 99 * MIB),
    ),
    "SafeTensors index": (4, "limit is 100000000", lambda: inspect('{"weight_map"', 10**8 + 1)),
    "SafeTensors tensors": (
        4,
        "more than 1048576 keys",
        lambda: inspect(raw_safetensors(dict.fromkeys(range(MIB + 1), 0))),
    ),
    "rank": (4, "the limit is 8", lambda: shaped([1] * 9)),
    "values": (4, "impossible shape", lambda: shaped([1 << 22, 1 << 22, 2])),
    "entry": (4, "limit is 134217728", lambda: entry_of_size(128 * MIB + 1)),
    "file beside the weights": (
        4,
        "limit is 134217728",
        lambda: sized(tokenize(), "m/merges.txt", 128 * MIB + 1),
    ),
    "layers": (4, "1024", lambda: settings(num_hidden_layers=1025)),
    "width": (4, "16777216", lambda: settings(intermediate_size=16 * MIB + 1)),
    "JSON bytes": (4, "limit of 128.0 MiB", lambda: sized(messages(""), "chat.json", 128 * MIB + 1)),
    "JSON as large as the cap": (
        4,
        "limit of 128.0 MiB",
        lambda: sized(messages(""), "chat.json", 1024 * MIB),
    ),
    "JSON levels": (4, "128 levels", lambda: messages("[" * 129)),
    "JSON arrays": (4, "more than 8388608", lambda: messages("[" + "[]," * 9 * MIB)),
    "JSON keys": (4, "more than 8388608", lambda: messages("[" + '{"":""},' * 3 * MIB)),
    "JSON levels behind strings": (4, "128 levels", lambda: messages(r'["\\", "\"]]", ' * 129)),
    "JSON line ends": (4, "1048576 line ends", lambda: messages("[" + "\n" * 32 * MIB + "x")),
    "JSON spaces": (4, "8388608 spaces", lambda: messages("[" + " " * 9 * MIB + "x")),
    "JSON tabs between literals": (
        4,
        "1048576 line ends",
        lambda: messages("[" + ("\t" * MIB + "null,") * 32),
    ),
    "text file": (2, "limit of 1.0 GiB", lambda: tokenize("-f", file("text", b"", 1024 * MIB + 1))),
    "text stream": (2, "limit of 256.0 MiB", lambda: tokenize("-f", "/dev/zero")),
    "manifest bytes": (4, "1048576 bytes", lambda: manifest("#" * (MIB + 1))),
    "manifest dots": (4, "limit is 2048", lambda: manifest("a." * 400_000 + "a = 1")),
    "manifest levels": (4, "depth of 256", lambda: manifest("a = " + "[" * 9999)),
    "manifest entries": (
        4,
        "limit is 4096",
        lambda: manifest("[model.sizes]\n" + "".join(f"{i}=1\n" for i in range(4097))),
    ),
    "token id": (4, "between 0 and 4194303", lambda: tokenize(model={"vocab": {"a": 4 * MIB}})),
    "token bytes": (4, "limit is 4096", lambda: tokenize(model={"vocab": {"a" * 4097: 0}})),
    "merges": (4, "limit is 4194304", many_merges),
    "prefixes": (6, "more than 4194304", many_prefixes),
    "steps": (
        4,
        "limit is 64",
        lambda: tokenize(pre_tokenizer=sequence("pretokenizers", {"type": "Whitespace"}, 99999)),
    ),
    "nested steps": (
        4,
        "limit is 64",
        lambda: tokenize(normalizer=sequence("normalizers", sequence("normalizers", {"type": "NFC"}, 9), 9)),
    ),
    "Metaspace": (
        4,
        "limit is 1",
        lambda: tokenize(
            pre_tokenizer=sequence("pretokenizers", {"type": "Metaspace", "replacement": "b"}, 2)
        ),
    ),
    "post-processor": (4, "limit is 64", lambda: tokenize(post_processor=surrounding(99999, 99999))),
    "tokens around a text": (4, "limit is 64", lambda: tokenize(post_processor=surrounding(9, 9))),
    "pattern": (4, "limit is 16384", lambda: tokenize(normalizer=replacing("", {"Regex": "a" * 16385}))),
    "replacement": (4, "limit is 128", lambda: tokenize(normalizer=replacing("a" * 129))),
    "character map": (4, "limit is 128", lambda: charsmap(b"a" * 129)),
    "normalizer's growth": (
        6,
        "32 times",
        lambda: tokenize(normalizer=sequence("normalizers", replacing("a" * 99), 9)),
    ),
    "decoder's growth": (
        6,
        "32 times",
        lambda: tokenize("--decode", "-p", "[0]", decoder=sequence("decoders", replacing("a" * 99), 9)),
    ),
    "backtracking": (
        1,
        "match limit",
        lambda: tokenize("-p", "a" * 99 + "b", normalizer=replacing("", {"Regex": "(a|aa)+$"})),
    ),
    "pattern's stack": (
        1,
        "stack limit",
        lambda: tokenize(
            "-f", file("text", "a" * 9 * MIB), normalizer=replacing("", {"Regex": "((((a))|b))+"})
        ),
    ),
    "template bytes": (6, "limit is 1048576", lambda: template("a" * (MIB + 1))),
    "template name": (6, "limit of 256", lambda: template("{{ " + "a" * 257 + " }}")),
    "template blocks": (6, "limit of 100", lambda: template("{% if 1 %}" * 9999)),
    "template operations": (6, "limit of 500", lambda: template("{{ 1" + " + 1" * 9999 + " }}")),
    "template calls": (1, "1000 levels", lambda: template("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}")),
    "template value": (1, "limit of 160", lambda: repeated("1", "[ns.x]")),
    "template range": (1, "100000", lambda: template("{{ range(100001) }}")),
    "template steps": (
        1,
        "steps",
        lambda: template(
            "{% set r = range(99999) %}" + "{% for a in r %}" * 2 + "{{ a if a < 0 }}" + "{% endfor %}" * 2
        ),
    ),
    "template passes": (
        1,
        "steps",
        lambda: template("{% set r = range(99999) %}" + "{% for a in r %}" * 2 + "{% endfor %}" * 2),
    ),
    "template string": (1, "67108864 bytes", lambda: repeated("'a'", "ns.x + ns.x")),
    "template memory": (1, "limit of 268435456", lambda: repeated("[1]", "ns.x + ns.x")),
}


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (1024 * MIB, 1024 * MIB))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


@pytest.mark.parametrize("name", CASES)
def test_past_a_limit_comes_a_refusal(aprhost, tmp_path, monkeypatch, record_property, name):
    status, message, make = CASES[name]
    monkeypatch.chdir(tmp_path)
    command = [aprhost.path, *make()]
    before = os.times()
    result = subprocess.run(command, preexec_fn=cap, capture_output=True, text=True, check=False)
    record_property("cpu_seconds", round(sum(os.times()[2:4]) - sum(before[2:4]), 2))
    shutil.rmtree(tmp_path)
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    assert message in result.stderr


def test_a_manifest_just_inside_the_limit_of_nesting_is_parsed(aprhost, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "unknown key 'a'" in aprhost.refusal(*manifest("model." + "a." * 2047 + "a = 1"), status=4)


def test_line_ends_in_json_count_from_the_last_string_or_number(aprhost, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    aprhost(*messages(("\n" * MIB).join(['[{"role":', '"user", "content": "a", "x":', "1", "}]"])))


def test_json_just_inside_the_limit_of_nesting_is_parsed(aprhost, tmp_path, monkeypatch):
    """Brackets in a string open nothing."""
    monkeypatch.chdir(tmp_path)
    nested = "[" * 125 + json.dumps('\\"[{' * 200 + "\\") + "]" * 125
    aprhost(*messages(f'{{"messages": [{{"role": "user", "content": "a", "x": {nested}}}]}}'))
