"""Words that people bring from other tools, and slips of the finger: each works, or is told its spelling."""

import random

import pytest
from support.help import command_names


def test_the_usual_commands_come_first_in_groups(aprhost):
    assert command_names(aprhost)[:4] == ["run", "chat", "serve", "pull"]
    assert "\nUse a model:\n  run " in aprhost("--help").stdout


@pytest.mark.parametrize(
    ("words", "same_as"),
    [
        ("help", "--help"),
        ("help run", "run --help"),
        ("help rosetta chain", "rosetta chain -h"),
        ("rosetta --help", "--help"),
        ("version", "--version"),
    ],
)
def test_help_is_a_word_too(aprhost, words, same_as):
    assert aprhost(*words.split()).stdout == aprhost(*same_as.split()).stdout != ""


def test_the_model_may_follow_an_option(aprhost, seeded):
    model = seeded("llama").gguf
    reply = aprhost("run", model, "fox", "-n", 4).stdout
    for spelling in (["-m", model], ["--model", model], [f"--model={model}"]):
        assert aprhost("run", "fox", *spelling, "-n4").stdout == reply


@pytest.mark.parametrize("option", ["-hf", "-hfr", "--hf-repo"])
def test_hf_names_a_repository(aprhost, tmp_path, option):
    env = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    refusal = aprhost.refusal("run", option, "org/model", "-p", "Hi", status=10, env=env)
    assert refusal == aprhost.refusal("run", "hf://org/model", "-p", "Hi", status=10, env=env)


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["serv"], "mean 'serve'?"),
        (["RUN"], "mean 'run'?"),
        (["ls"], "mean 'list'?"),
        (["quantize"], "mean 'convert'?"),
        (["model.gguf"], "'aprhost run model.gguf'"),
        (["-hf", "org/model"], "'aprhost run org/model'"),
        (["run", "m", "--temp", "0.7"], "mean '--temperature'?"),
        (["run", "m", "--top_k=4"], "mean '--top-k'?"),
        (["run", "m", "-c", "512"], "mean '--context'?"),
        (["run", "m", "-ngl", "99"], "mean '--gpu'?"),
        (["run", "m", "-sys", "Be brief."], "mean '--system'?"),
        (["run", "m", "-no-cnv"], "mean '--raw'?"),
        (["run", "m", "-prompt"], "mean '--prompt'?"),
        (["run", "m", "-help"], "mean '--help'?"),
        (["run", "m", "-fa"], "unknown option '-fa'; see"),
        (["run", "m", "-hff", "a.gguf"], "unknown option '-hff'; see"),
        (["run", "m", "-mli"], "unknown option '-mli'; see"),
        (["run", "m", "--abacus"], "unknown option '--abacus'; see"),
        (["run", "m", "- a list"], "goes after -p"),
        (["run", "m", "two", "words"], "needs quotes"),
        (["run", "-m", "a", "-hf", "org/model"], "not both"),
        (["run", "m", "--seed 1"], "mean '--seed'?"),
        (["serve", "m", "--max-model-len", "512"], "mean '--context'?"),
    ],
)
def test_a_foreign_spelling_is_told_ours(aprhost, words, advice):
    assert advice in aprhost.refusal(*words, status=2)


def test_one_slip_in_a_command_is_mended(aprhost):
    chance = random.Random(1)
    for name in {name.split()[0]: None for name in command_names(aprhost)}:
        at = chance.randrange(len(name))
        slip = name[:at] + "x" + name[at:]
        assert f"'{name}'" in aprhost.refusal(slip, status=2)
