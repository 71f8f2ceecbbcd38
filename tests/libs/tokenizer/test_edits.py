"""What a stage or a user changes in a tokenizer is what every command and every other tool then uses."""

import json

import gguf
import pytest
import tokenizers
from support import apr, faults
from support.files import rewrite_gguf
from support.seeded import make_tokenizer
from support.tiny import write_tiny
from support.vocabularies import write_folder

TEMPLATE = "NEW {{ messages[0].content }}"
MESSAGES = json.dumps([{"role": "user", "content": "THE FOX"}])


@pytest.fixture(scope="module")
def oracle():
    """With a step that GGUF has no field for, so an edit must not cost the rest of the tokenizer."""
    tokenizer = make_tokenizer()
    tokenizer.normalizer = tokenizers.normalizers.Lowercase()
    return tokenizer


@pytest.fixture(scope="module")
def sources(aprhost, oracle, tmp_path_factory):
    root = tmp_path_factory.mktemp("sources")
    folder = write_folder(write_tiny(root / "m"), tokenizer_json=oracle.to_str())
    for name in ["m.gguf", "m.apr"]:
        aprhost("convert", folder, root / name)
    return root


@pytest.fixture
def edit(aprhost, build, sources, tmp_path):
    def run(source, target, change, *options, status=0):
        stage = ["--add-plugins", build / "tests/editing", "--stage", f"editing:{change}"]
        result = aprhost("convert", sources / source, tmp_path / target, *stage, *options, status=status)
        return result.stderr if status else tmp_path / target

    return run


def assert_uses_the_new_template(aprhost, model, oracle, *options):
    prompt = aprhost.json("tokenize", model, "--messages", "-", *options, stdin=MESSAGES)
    assert prompt == {"text": "NEW THE FOX", "tokens": oracle.encode("NEW THE FOX").ids}


def template_for_other_tools(path):
    if path.suffix == ".gguf":
        return gguf.GGUFReader(path).fields["tokenizer.chat_template"].contents()
    if path.suffix == ".apr":
        return apr.parse(path.read_bytes())[0]["chat_template"]
    if (path / "chat_template.jinja").exists():
        return (path / "chat_template.jinja").read_text()
    return json.loads((path / "tokenizer_config.json").read_text())["chat_template"]


@pytest.mark.parametrize(
    ("source", "target", "change"),
    [
        ("m.gguf", "n.gguf", "set=tokenizer.chat_template"),
        ("m.gguf", "n", "set=tokenizer.chat_template"),
        ("m.apr", "n.apr", "set=tokenizer.chat_template"),
        ("m", "n", "set=tokenizer.chat_template"),
        ("m", "n", "file=chat_template.jinja"),
    ],
)
def test_the_template_that_a_stage_sets_is_the_only_one(
    aprhost, edit, oracle, tmp_path, source, target, change
):
    model = edit(source, target, f"{change}={TEMPLATE}")
    back = tmp_path / ("back" if model.suffix else "back.gguf")
    aprhost("convert", model, back)
    for path in (model, back):
        assert template_for_other_tools(path) == TEMPLATE
        assert_uses_the_new_template(aprhost, path, oracle)


def test_a_stage_can_change_the_eos(aprhost, edit, tmp_path):
    model = edit("m.gguf", "n.gguf", "set=tokenizer.ggml.eos_token_id=0")
    aprhost("convert", model, tmp_path / "back")
    assert json.loads((tmp_path / "back/tokenizer_config.json").read_text())["eos_token"] == "<|endoftext|>"
    for path in (model, tmp_path / "back"):
        tokenizer = aprhost.json("manifest", path)["tokenizer"]
        assert tokenizer["special_tokens"]["eos_token"] == "<|endoftext|>" and 0 in tokenizer["stop_tokens"]


def test_a_stage_can_add_a_bos(aprhost, edit, oracle):
    model = edit("m.gguf", "n", "set=tokenizer.ggml.bos_token_id=1,set=tokenizer.ggml.add_bos_token=true")
    expected = [1, *oracle.encode("THE").ids]
    assert aprhost.json("tokenize", model, "--add-special", "-p", "THE") == expected
    assert tokenizers.Tokenizer.from_file(str(model / "tokenizer.json")).encode("THE").ids == expected


def test_a_stage_can_change_the_split(aprhost, edit):
    model = edit("m.gguf", "n.gguf", "set=tokenizer.ggml.pre=smollm")
    assert aprhost.json("manifest", model)["tokenizer"]["pre"] == "smollm"


def test_a_key_that_no_reader_of_the_output_would_see_is_refused(edit):
    assert "have no effect" in edit("m", "n", "set=tokenizer.ggml.eos_token_id=0", status=5)


def test_a_users_edit_of_a_converted_file_keeps_the_rest_of_its_tokenizer(aprhost, oracle, sources, tmp_path):
    edited = rewrite_gguf(sources / "m.gguf", tmp_path / "n.gguf", {"tokenizer.chat_template": TEMPLATE})
    assert_uses_the_new_template(aprhost, edited, oracle)


@pytest.mark.parametrize(("source", "target"), [("m", "n.gguf"), ("m.gguf", "n"), ("m.apr", "n.apr")])
def test_the_chat_template_flag_replaces_the_models(aprhost, oracle, sources, tmp_path, source, target):
    (tmp_path / "t.jinja").write_bytes(b"\xef\xbb\xbf" + TEMPLATE.encode())
    flag = ["--chat-template", tmp_path / "t.jinja"]
    assert_uses_the_new_template(aprhost, sources / source, oracle, *flag)
    aprhost("convert", sources / source, tmp_path / target, *flag)
    assert template_for_other_tools(tmp_path / target) == TEMPLATE
    assert_uses_the_new_template(aprhost, tmp_path / target, oracle)


def test_the_flag_takes_a_tokenizer_config(aprhost, oracle, sources, tmp_path):
    write_folder(tmp_path, tokenizer_config_json={"chat_template": TEMPLATE})
    assert_uses_the_new_template(
        aprhost, sources / "m", oracle, "--chat-template", tmp_path / "tokenizer_config.json"
    )


DAMAGED = [
    "Entry not found",
    "",
    "\n",
    "<!DOCTYPE html><title>404</title>",
    "chatml",
    "{% for m in messages %}{{ m.role }}: {{ content }}{% endfor %}",
    "{% for m in messages %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endfor %}",
]


@pytest.mark.parametrize("template", DAMAGED)
def test_a_template_that_leaves_out_the_users_text_is_refused(aprhost, sources, tmp_path, template):
    model = faults.copy(sources / "m", tmp_path / "m")
    faults.own(model / "chat_template.jinja").write_text(template)
    faults.edit_json(model, "tokenizer_config.json", lambda config: config.update(chat_template=TEMPLATE))
    for command in [["run", model, "-p", "not found"], ["convert", model, tmp_path / "n.gguf"]]:
        message = aprhost.refusal(*command, status=6)
        assert "chat_template.jinja: the chat template leaves out the user's text" in message
        assert "--chat-template" in message
    aprhost("run", model, "--raw", "-p", "the", "-n", 1)
    aprhost("run", model, "--chat-template", model / "tokenizer_config.json", "-p", "the", "-n", 1)
    flag = ["--chat-template", model / "chat_template.jinja"]
    assert "leaves out" in aprhost.refusal("run", sources / "m.gguf", *flag, "-p", "the", status=6)


def test_a_template_that_shows_only_the_first_turn_is_refused_at_the_second(aprhost, sources, tmp_path):
    model = rewrite_gguf(sources / "m.gguf", tmp_path / "n.gguf", {"tokenizer.chat_template": TEMPLATE})
    turns = [
        {"role": role, "content": role + text}
        for role, text in [("user", "1"), ("assistant", ""), ("user", "2")]
    ]
    assert "leaves out" in aprhost.refusal(
        "tokenize", model, "--messages", "-", stdin=json.dumps(turns), status=6
    )


@pytest.mark.parametrize("change", ["upper", "tojson", "e", "replace('<', '')"])
def test_a_template_may_change_the_users_text(aprhost, sources, tmp_path, change):
    template = f"{{{{ messages[0].content | {change} }}}}"
    model = rewrite_gguf(sources / "m.gguf", tmp_path / "n.gguf", {"tokenizer.chat_template": template})
    messages = json.dumps([{"role": "user", "content": '<"é 42'}])
    assert "42" in aprhost.json("tokenize", model, "--messages", "-", stdin=messages)["text"]
