"""What a prompt is made of: the argument, files, a pipe, and a system message from a file."""

import json
import os
import random
import socket
import subprocess

import pytest
import transformers
from support.server import PATIENCE


@pytest.fixture(scope="module")
def model(seeded):
    return seeded("llama").gguf


@pytest.fixture(scope="module")
def tokenizer(seeded):
    return transformers.AutoTokenizer.from_pretrained(seeded("llama").folder)


@pytest.fixture(scope="module")
def expected(tokenizer):
    def ids(text, system=None):
        messages = [{"role": "system", "content": system}] * bool(system) + [
            {"role": "user", "content": text}
        ]
        return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]

    return ids


@pytest.fixture
def command(aprhost, model):
    return [aprhost.path, "run", model, "-n", "1", "-t", "1", "--json"]


@pytest.fixture
def ask(command):
    """Gives the ids of the prompt. The options are those of subprocess.run."""

    def prompt_ids(*arguments, **options):
        result = subprocess.run([*command, *arguments], capture_output=True, timeout=PATIENCE, **options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)["prompt_tokens"]

    return prompt_ids


@pytest.mark.parametrize(
    ("piped", "text"),
    [
        ("Room 12\n", "Which room?\nRoom 12\n"),
        ("\ufeffRoom\r\n12", "Which room?\nRoom\n12"),
        ("", "Which room?"),
        ("\n", "Which room?"),
    ],
)
def test_piped_text_follows_the_prompt(ask, expected, piped, text):
    assert ask("Which room?", input=piped.encode()) == expected(text)


def test_files_and_the_pipe_join_in_order(ask, expected, tmp_path):
    chance = random.Random(1)
    for _ in range(12):
        parts = [
            chance.choice(["the fox", "dog\n", "é 😀", "- x"]) + str(i) for i in range(chance.randint(2, 4))
        ]
        piped_at = chance.randrange(1, len(parts))
        arguments = ["-p", parts[0]]
        for i, part in enumerate(parts[1:], 1):
            (tmp_path / str(i)).write_text(part)
            if i != piped_at:
                arguments += ["-f", tmp_path / str(i)]
            elif i != len(parts) - 1 or chance.random() < 0.5:
                arguments += ["-f", chance.choice(["-", "/dev/stdin"])]
        with open(tmp_path / str(piped_at)) as redirected:
            assert ask(*arguments, stdin=redirected) == expected("\n".join(parts)), arguments


def test_no_stdin_leaves_the_input_to_the_next_reader(aprhost, ask, expected, model, tmp_path):
    (tmp_path / "list").write_text("next line\n")
    with open(tmp_path / "list") as lines:
        assert ask("-p", "a", "--no-stdin", stdin=lines) == expected("a")
        assert lines.read() == "next line\n"
    assert "no prompt" in aprhost.refusal("run", model, "--no-stdin", stdin="a", status=2)


def test_a_whole_conversation_leaves_the_input_too(ask, expected, tmp_path):
    (tmp_path / "chat.json").write_text('[{"role": "user", "content": "a"}]')
    with open(__file__) as lines:
        assert ask("--messages", tmp_path / "chat.json", stdin=lines) == expected("a")
        assert lines.tell() == 0


def test_only_a_pipe_or_a_file_is_waited_for(ask, command, expected):
    ours, theirs = socket.socketpair()
    terminal = os.openpty()
    with ours, theirs, open(terminal[0]), open(terminal[1]) as tty, open("/dev/zero") as device:
        for stdin in (theirs, tty, device):
            assert ask("-p", "a", stdin=stdin) == expected("a")
        assert ask("-p", "a", preexec_fn=lambda: os.close(0)) == expected("a")
        ours.sendall(b"b")
        assert b"'-f -' adds it" in subprocess.run([*command, "a"], stdin=theirs, capture_output=True).stderr
        ours.shutdown(socket.SHUT_WR)
        assert ask(stdin=theirs) == expected("b")


def test_a_slow_pipe_gets_a_notice_and_is_waited_for(command, expected):
    theirs, ours = os.pipe()
    os.set_blocking(theirs, False)
    os.write(ours, b"early ")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "a"], stdin=theirs, **pipes) as process, open(theirs):
        with open(ours, "w") as pipe:
            assert "--no-stdin" in process.stderr.readline()
            pipe.write("late")
        assert json.loads(process.stdout.read())["prompt_tokens"] == expected("a\nearly late")


def test_piped_bytes_that_are_not_text_are_refused(aprhost, model):
    assert "standard input is not UTF-8 at byte 1" in aprhost.refusal(
        "run", model, "a", stdin=b"a\xff", status=2
    )
    assert "only once" in aprhost.refusal("run", model, "-f", "-", "--system-file", "-", stdin="a", status=2)


def test_trace_reads_the_pipe(aprhost, model):
    def prompt(*arguments):
        return aprhost.json("trace", model, *arguments, stdin="the dog")["prompt"]

    assert "\nfox\nthe dog<|im_end|>" in prompt("-p", "fox")
    assert "user\nthe dog<|im_end|>" in prompt()
    assert "dog" not in prompt("--no-stdin")


def test_tokenize_reads_the_pipe(aprhost, model, tokenizer):
    assert aprhost.json("tokenize", model, "-p", "a", stdin="b\r\n") == tokenizer.encode("a\nb\r\n")
    assert aprhost.json("tokenize", model, stdin="b") == tokenizer.encode("b")
    assert aprhost.json("tokenize", model, "-p", "a", "--no-stdin", stdin="b") == tokenizer.encode("a")


def test_diff_reads_the_pipe(aprhost, model, expected):
    command, long = ["diff", model, model, "-p", "a"], "x" * 2000
    assert f"not {len(expected('a' + chr(10) + long))}" in aprhost(*command, stdin=long, status=2).stderr
    aprhost(*command, "--no-stdin", stdin=long)


def test_the_system_message_comes_from_a_file(aprhost, ask, expected, model, tmp_path):
    path, saved, batch = tmp_path / "system é.txt", tmp_path / "saved.json", tmp_path / "batch.jsonl"
    path.write_bytes(b"\xef\xbb\xbfBe\r\nbrief.\r\n")
    assert ask("--system-file", path, input=b"a") == expected("a", "Be\nbrief.")
    assert ask("a", "--system-file", "-", input=b"s") == expected("a", "s")

    aprhost("chat", model, "--system-file", path, stdin=f"/save {saved}\n")
    assert json.loads(saved.read_text())["messages"] == [{"role": "system", "content": "Be\nbrief."}]
    assert "give a file" in aprhost.refusal("chat", model, "--system-file", "-", stdin="s\na\n", status=2)

    batch.write_text('{"prompt": "a"}\n{"prompt": "b"}\n')
    lines = aprhost("run", model, "-n", 1, "--batch-jsonl", batch, "--system-file", "-", stdin="s").stdout
    assert [json.loads(line)["prompt_tokens"] for line in lines.splitlines()] == [
        expected(x, "s") for x in "ab"
    ]
    assert "cannot go with" in aprhost.refusal(
        "run", model, "a", "--system", "s", "--system-file", path, status=2
    )


@pytest.mark.heavy
def test_a_real_model_answers_from_the_piped_text(aprhost, smollm2):
    result = aprhost(
        "run", smollm2, "Which room is the meeting in?", "-n", 24, stdin="The meeting is in room 12.\n"
    )
    assert "12" in result.stdout


@pytest.mark.heavy
def test_each_line_of_a_batch_is_told_of_the_bytes_that_it_loses(aprhost, smollm2):
    prompts = "".join(json.dumps({"prompt": text}) + "\n" for text in ["1\x1d5", "15", "2\x1d5"])
    lines = aprhost("run", smollm2, "-n", 1, "--batch-jsonl", "-", stdin=prompts).stdout.splitlines()
    assert ["warning" in json.loads(line) for line in lines] == [True, False, True]


def test_a_message_that_the_template_would_skip_reaches_the_model(aprhost, model, tokenizer, tmp_path):
    template, path = tmp_path / "template.jinja", tmp_path / "chat.json"
    template.write_text("{% for m in messages if m.role in ['system', 'user'] %}{{ m.content }};{% endfor %}")
    path.write_text(json.dumps([{"role": "developer", "content": "B"}, {"role": "user", "content": "C"}]))
    report = aprhost.json("run", model, "--messages", path, "--chat-template", template, "-n", 1)
    assert report["prompt_tokens"] == tokenizer.encode("B;C;")
