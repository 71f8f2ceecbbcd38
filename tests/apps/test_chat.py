"""The chat command, with piped input and on a terminal."""

import json
import re

import pytest
import transformers
from support.chat_terminal import Terminal
from support.generation import greedy_reply
from support.seeded import make_model, write_gguf

OPTIONS = ["-n", "6", "--ignore-eos", "-t", "1", "--temperature", "0"]


@pytest.fixture(scope="module")
def model(seeded):
    return seeded("llama")


@pytest.fixture
def chat(aprhost, model, tmp_path):
    """Gives the result and the saved messages after these lines."""

    def converse(text, *options):
        saved = tmp_path / f"chat é {len(list(tmp_path.iterdir()))}.json"
        result = aprhost("chat", model.gguf, *OPTIONS, *options, stdin=f"{text}\n/save {saved}\n")
        result.saved = saved
        return result, json.loads(saved.read_text())["messages"]

    return converse


def said(messages):
    return [message["content"] for message in messages if message["role"] != "assistant"]


def test_each_reply_is_that_of_transformers_also_after_a_swap(chat, model):
    result, messages = chat("the fox\n/backend reference\nthe dog\n/stats", "--system", "think")
    assert [message["role"] for message in messages] == ["system", "user", "assistant", "user", "assistant"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.folder)
    prompts = [
        tokenizer.apply_chat_template(messages[:end], add_generation_prompt=True)["input_ids"]
        for end in (2, 4)
    ]
    replies = [tokenizer.decode(greedy_reply(model.model, prompt, 6)) for prompt in prompts]
    assert result.stdout == "".join(f"{reply}\n" for reply in replies)
    assert [messages[2]["content"], messages[4]["content"]] == replies
    assert "backend: reference" in result.stderr
    assert int(re.search(r"\((\d+) cached\)", result.stderr)[1]) >= len(prompts[0])


@pytest.mark.parametrize(
    ("text", "turns"),
    [
        ("\ufeffone\r\n\r\n  \r\ntwo\r", ["one", "two"]),
        ("one\\\ntwo", ["one\ntwo"]),
        ('"""\n  one\n\n/clear\n"""\nthree', ["  one\n\n/clear", "three"]),
        ('"""/clear"""', ["/clear"]),
        ("//usr is a folder", ["/usr is a folder"]),
        ("/system old\none\n/SYSTEM  new \n/clear\ntwo", ["new", "two"]),
    ],
)
def test_lines_become_turns(chat, text, turns):
    assert said(chat(text)[1]) == turns


def test_a_saved_conversation_goes_on(aprhost, chat, model):
    _, whole = chat("the fox\nthe dog")
    first, _ = chat("the fox")
    assert chat("the dog", "--messages", first.saved)[1] == whole
    assert chat(f"other\n/load '{first.saved}'\nthe dog\n/save {first.saved}")[1] == whole
    assert json.loads(first.saved.read_text())["messages"] == whole
    aprhost("run", model.gguf, "--messages", first.saved, *OPTIONS)


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("/save {file}", 5, "notes.txt exists"),
        ("/save {file}/below", 7, "cannot write"),
        ("/load {file}", 4, "notes.txt"),
        ("/load", 2, "name of a file"),
        ("/backend abacus", 9, "abacus"),
        ("/sytem x", 2, "no command /sytem"),
        ("fox " * 100, 8, "room for 64"),
    ],
)
def test_piped_input_ends_at_a_fault(aprhost, model, tmp_path, line, status, words):
    file = tmp_path / "notes.txt"
    file.write_text("mine")
    text = line.format(file=file) + "\nthe fox\n"
    assert words in aprhost.refusal("chat", model.gguf, "--context", 64, stdin=text, status=status)
    assert file.read_text() == "mine"


def test_a_model_without_a_template_is_refused(aprhost, gpt2):
    assert "no chat template" in aprhost.refusal("chat", gpt2, status=2)


def test_a_terminal_has_editing_pasting_and_history(aprhost, model, tmp_path):
    terminal = Terminal(aprhost, tmp_path, "run", model.gguf, *OPTIONS, "--context", 200)
    terminal.type("fox é😀x\x7f\x01the \r", "was cut")
    terminal.type("one \\\r\ttwo\r", "was cut")
    terminal.child.send("dropped")
    terminal.child.expect("dropped")
    terminal.child.sendintr()
    terminal.wait()
    terminal.type("x" * 200 + "\r", "the context is full")
    terminal.type("/backend abacus\r", "error: ")
    assert said(terminal.leave()) == ["the fox é😀", "one \\\n\ttwo"]
    assert (tmp_path / ".local/state/aprhost/history").stat().st_mode & 0o077 == 0

    terminal = Terminal(aprhost, tmp_path, "chat", model.gguf, *OPTIONS)
    terminal.type("\x10" * 5 + "\r", "was cut")
    assert said(terminal.leave()) == ["the fox é😀"]


def test_pasted_code_stays_as_it_is(aprhost, model, tmp_path):
    terminal = Terminal(aprhost, tmp_path, "chat", model.gguf, *OPTIONS, "--context", 500)
    texts = ['"""A."""\nx = 1', "// a\nint x;", "/* a */\nint y;", "cd x\ndir C:\\"]
    terminal.type("/system a\rb\r", "system message")
    for text in texts:
        terminal.type(text.replace("\n", "\r") + "\r", "was cut")
    quoted = 'f:\n """A."""\n """Last."""'
    for keys, until in [('"""', r"\.\.\. "), (quoted.replace("\n", "\r"), r"(?s)Last.*\.\.\. ")]:
        terminal.child.send(keys + "\r")
        terminal.child.expect(until)
        terminal.child.waitnoecho()
    terminal.type('"""\r', "was cut")
    assert said(terminal.leave()) == ["a\nb", *texts, quoted]


def test_ctrl_c_stops_the_reply_only(aprhost, tmp_path):
    path = tmp_path / "long.gguf"
    write_gguf(make_model("llama", max_position_embeddings=500000), path)
    options = ["-n", 400000, "--context", 500000, "--ignore-eos", "-t", 1]
    # Wherever the first reply stops, the second must not get stuck on a token that has no text.
    terminal = Terminal(aprhost, tmp_path, "chat", path, *options, "--temperature", 100, "--seed", 1)
    for _ in range(2):
        terminal.child.send("the fox\r")
        terminal.child.expect("the fox\r+\n(?s:.){20}")
        terminal.child.sendintr()
        terminal.wait()
    messages = terminal.leave()
    assert said(messages) == ["the fox"] * 2
    assert messages[1]["content"]
