"""run --batch-jsonl."""

import json
import os
import random
import signal
import subprocess

import pytest
from support.program import SANITIZERS
from support.tiny import write_tiny

USUAL = ["-t", "1", "--backend", "cpu", "--ignore-eos", "--reproducible"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_tiny(tmp_path_factory.mktemp("batch") / "m", max_position_embeddings=10**6)


@pytest.fixture
def write(tmp_path):
    def write(lines):
        path = tmp_path / "tasks.jsonl"
        path.write_text(
            "".join((line if isinstance(line, str) else json.dumps(line)) + "\n" for line in lines)
        )
        return path

    return write


@pytest.fixture
def batch(aprhost, model, write):
    def run(lines, *flags, usual=USUAL, status=0):
        result = aprhost("run", model, "--batch-jsonl", write(lines), *usual, *flags, status=status)
        return [json.loads(line) for line in result.stdout.splitlines()]

    return run


def test_lines_run_together_and_each_is_printed_once_those_before_it_are(aprhost, model, write):
    """The later lines would take hours. Ctrl-C shows how far they had come when the first was done."""
    path = write(
        [{"prompt": "a", "max_tokens": 9}, *({"prompt": text, "max_tokens": 900_000} for text in "bcd")]
    )
    command = [aprhost.path, "run", model, "--batch-jsonl", path, *USUAL, "-n", "9"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | SANITIZERS) as process:
        first = json.loads(process.stdout.readline())
        process.send_signal(signal.SIGINT)
        rest = [json.loads(line) for line in process.stdout]
    assert (process.returncode, len(first["tokens"])) == (-signal.SIGINT, 9)
    assert [(line["finish_reason"], len(line["tokens"]) >= 8) for line in rest] == [("cancelled", True)] * 3


def test_answers_keep_their_order_and_equal_those_of_single_runs(aprhost, model, batch):
    rng = random.Random(1)
    lines = [
        {"task_id": i, "prompt": "fox " * rng.randint(1, 40) + str(i), "max_tokens": rng.choice([1, 3, 30])}
        for i in range(70)
    ]
    sampling = ["--temperature", 1.5, "--seed", 4]

    def answers(*flags):
        return [(line["task_id"], line["seed"], line["tokens"]) for line in batch(lines, *sampling, *flags)]

    together = answers()
    assert [(task_id, len(tokens)) for task_id, _, tokens in together] == [
        (x["task_id"], x["max_tokens"]) for x in lines
    ]
    assert together == answers("--parallel", 1) == answers("--parallel", 5) == answers("--draft", "lookup")
    for line, (_, seed, tokens) in zip(lines[::23], together[::23], strict=True):
        flags = ["-n", line["max_tokens"], "--temperature", 1.5, "--seed", seed]
        assert aprhost.json("run", model, line["prompt"], *USUAL, *flags)["tokens"] == tokens


def test_a_task_id_comes_back_as_it_was_written(aprhost, model, write):
    ids = [
        "123456789012345678901",
        "1.0",
        "1e3",
        "-0",
        "0.10",
        '"a\\u0062\\\\\\""',
        '[1E2, {"}": ","}]',
        "null",
    ]
    lines = [f'{{"task_id": {text} , "prompt": "\\"task_id\\": 5"}}' for text in ids]
    lines.append('{"metadata": {"task_id": 1}, "prompt": "a", "task_id": 2, "task\\u005fid":3.50}')
    output = aprhost("run", model, "--batch-jsonl", write(lines), *USUAL, "-n", 1).stdout.splitlines()
    for line, text in zip(output, [*ids, "3.50"], strict=True):
        assert f'"task_id":{text},' in line and len(json.loads(line)["tokens"]) == 1


def test_each_line_has_a_seed_of_its_own(batch):
    def samples(*flags):
        lines = [{"prompt": "a"}] * 6 + [{"prompt": "a", "seed": 9}] * 2
        return [tuple(line["tokens"]) for line in batch(lines, "-n", 12, "--temperature", 3, *flags)]

    first, other, random_one = samples("--seed", 1), samples("--seed", 2), samples()
    assert first == samples("--seed", 1)
    assert len({*first[:6], *other[:6], *random_one[:6]}) == 18
    assert len({*first[6:], *other[6:], *random_one[6:]}) == 1


@pytest.mark.parametrize(("name", "flag"), [("system", "--system"), ("seed", "--seed"), ("max_tokens", "-n")])
def test_a_field_of_a_line_does_what_its_flag_does(batch, name, flag):
    usual = {"--system": "2", "--seed": 2, "-n": 2}

    def answer(fields, flags):
        (line,) = batch([{"prompt": "a", **fields}], *(word for pair in flags.items() for word in pair))
        return line["prompt_tokens"], line["seed"], line["tokens"]

    value = "5" if name == "system" else 5
    assert answer({name: value}, usual) == answer({}, usual | {flag: value}) != answer({}, usual)


def test_the_fields_of_a_line_outrank_the_flags(aprhost, model, batch):
    user, system = {"role": "user", "content": "a"}, {"role": "system", "content": "own"}
    lines = [{"prompt": "a"}, {"messages": [user]}]
    lines += [
        {"prompt": "a", "system": "own"},
        {"messages": [system, user]},
        {"messages": [user], "system": "own"},
    ]
    answers = batch([*lines, {"prompt": "a", "max_tokens": 5, "seed": 8}], "--system", "common", "-n", 2)
    prompts = [
        aprhost.json(
            "tokenize",
            model,
            "-p",
            f"<|im_start|>system\n{text}<|im_end|>\n<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n",
        )
        for text in ("common", "own")
    ]
    assert [answer["prompt_tokens"] for answer in answers[:5]] == [prompts[0]] * 2 + [prompts[1]] * 3
    assert ([len(answer["tokens"]) for answer in answers], answers[-1]["seed"]) == ([2] * 5 + [5], 8)


def test_a_file_as_people_save_it_gives_the_same_answers(aprhost, model, batch, tmp_path):
    lines = [{"prompt": "é" + "x" * length} for length in (4075, 4076, 4077, 4078, 0)]
    flags = ["-n", 3, "--temperature", 2, "--seed", 1]
    texts = [json.dumps(line) for line in lines]
    saved = "\ufeff\r\n" + "\r\n \t\r\n".join(texts[:2]) + "\r\n\ufeff" + "\n\n".join(texts[2:])
    (tmp_path / "saved.jsonl").write_bytes(saved.encode())
    expected = [(line["seed"], line["tokens"], line["prompt_tokens"]) for line in batch(lines, *flags)]
    for source in (tmp_path / "saved.jsonl", "-"):
        output = aprhost("run", model, "--batch-jsonl", source, *USUAL, *flags, stdin=saved).stdout
        answers = map(json.loads, output.splitlines())
        assert [(line["seed"], line["tokens"], line["prompt_tokens"]) for line in answers] == expected


@pytest.mark.parametrize(
    ("line", "flags", "status", "words"),
    [
        ({"prompt": "a", "answer": "b"}, [], 2, "'answer' is not supported; data of your own can go into"),
        ({"prompt": "a", "messages": []}, [], 4, "either"),
        ({"prompt": "a", "system": "s"}, ["--raw"], 2, "'system' needs a chat template"),
        ({"prompt": "a", "tools": [{"name": "f"}]}, ["--raw"], 2, "'tools'"),
        ({"prompt": "x" * 90}, ["--context", 64], 8, "too long"),
        ("[1]", [], 4, "an object"),
        ('{"prompt": "a', [], 4, "not valid JSON"),
    ],
)
def test_a_bad_line_is_refused_before_the_first_runs(aprhost, model, write, line, flags, status, words):
    path = write([*[{"prompt": "a"}] * 40, "", line])
    message = aprhost.refusal("run", model, "--batch-jsonl", path, "-n", 1, *flags, status=status)
    assert "tasks.jsonl: line 42: " in message and words in message


def test_a_reply_that_breaks_its_schema_fails_only_its_line(batch):
    asked = {
        "prompt": "a",
        "response_format": {"type": "json_schema", "json_schema": {"schema": {"const": "ab"}}},
    }
    answers = batch(
        [asked | {"max_tokens": 1}, asked, asked | {"stop": "b"}, asked], usual=["-t", 1], status=8
    )
    assert ["error" in answer for answer in answers] == [True, False, True, False]
    assert [answer["finish_reason"] for answer in answers] == ["length", "stop", "error", "stop"]
    assert [answer["text"] for answer in answers[1:]] == ['"ab"', "", '"ab"']


def test_a_swap_counts_the_tokens_of_all_lines(batch):
    answers = batch([{"prompt": "a"}] * 3, "-n", 4, "--parallel", 1, "--swap-backend", "reference@5")
    assert [answer["backend"] for answer in answers] == ["cpu", "reference", "reference"]


@pytest.mark.heavy
def test_memory_does_not_grow_with_the_lines_or_their_schemas(aprhost, model, write):
    def peak_kilobytes(count):
        schemas = ({"const": i, "description": "x" * 20_000} for i in range(count))
        formats = ({"type": "json_schema", "json_schema": {"schema": schema}} for schema in schemas)
        path = write({"prompt": "a", "response_format": format} for format in formats)
        command = [
            "/usr/bin/time",
            "-f",
            "%M",
            aprhost.path,
            "run",
            model,
            "--batch-jsonl",
            path,
            "-t",
            "1",
            "-n",
            "16",
        ]
        result = subprocess.run([*command, "--backend", "cpu"], capture_output=True, check=True)
        assert len(result.stdout.splitlines()) == count
        return int(result.stderr.split()[-1])

    assert peak_kilobytes(1100) - peak_kilobytes(100) < 10_000  # The further lines have 20 MB.
