"""A model is sampled as its generation_config.json or its GGUF keys say. The oracle is transformers."""

import json
import shutil

import pytest
from support.files import gguf_keys
from support.seeded import make_tokenizer, write_gguf
from support.server import Server

PROMPT = make_tokenizer().encode("the quick brown fox jumps over the lazy dog, and then " * 5).ids
IDS = {"eos_token_id": 2}
SAMPLED = {"do_sample": True, "temperature": 0.7, "top_k": 20, "top_p": 0.8, "repetition_penalty": 1.3}


@pytest.fixture(scope="module")
def llama(seeded):
    return seeded("llama")


@pytest.fixture
def advised(llama, tmp_path):
    def make(config):
        folder = shutil.copytree(llama.folder, tmp_path / "model")
        (folder / "generation_config.json").write_text(json.dumps(IDS | config))
        return folder

    return make


def generate(llama, count, **config):
    import torch

    options = {"max_new_tokens": count, "eos_token_id": -1, "pad_token_id": 0, **config}
    return llama.model.generate(
        torch.tensor([PROMPT]), return_dict_in_generate=True, output_scores=True, **options
    )


def greedy_ids(llama, count, **config):
    return generate(llama, count, **config).sequences[0, len(PROMPT) :].tolist()


def text_of(ids):
    return make_tokenizer().decode(ids, skip_special_tokens=False)


def serve(aprhost, model):
    return Server(aprhost, model, "--backend", "reference", "--context", 256)


def replies(server, count=12, **fields):
    answer = server.complete(PROMPT, max_tokens=count, ignore_eos=True, seed=5, **fields)
    return [choice["text"] for choice in answer.json()["choices"]]


@pytest.mark.parametrize(
    "config",
    [
        {"do_sample": True, "temperature": 1.5, "top_p": 0.4},
        {"do_sample": True, "temperature": 2.0, "top_k": 4, "repetition_penalty": 1.8},
        {"do_sample": True, "min_p": 0.2},
        {"do_sample": True, "temperature": 50.0},  # Only the default top-k cuts it off.
    ],
)
def test_the_first_token_is_one_of_those_that_transformers_draws_from(aprhost, llama, advised, config):
    chances = generate(llama, 1, **config).scores[0][0].softmax(-1).tolist()
    with serve(aprhost, advised(config)) as server:
        drawn = set(replies(server, 1, n=64))
    possible = {text_of([token]) for token, chance in enumerate(chances) if chance > 0}
    assert drawn <= possible
    assert drawn >= {text_of([token]) for token, chance in enumerate(chances) if chance > 0.15}
    assert len(drawn) > max(1, len(possible) / 2)


def test_a_greedy_model_replies_as_in_transformers_and_run_takes_only_the_suppressed_tokens(
    aprhost, llama, advised
):
    plain = greedy_ids(llama, 12)
    banned = {"suppress_tokens": [plain[0], 10**6], "bad_words_ids": [[plain[1]]]}
    banned["begin_suppress_tokens"] = greedy_ids(llama, 1, **banned)
    config = {"do_sample": False, "repetition_penalty": 1.8, **banned}
    expected, unpenalised = greedy_ids(llama, 24, **config), greedy_ids(llama, 24, **banned)
    assert expected != unpenalised
    folder = advised(config)
    with serve(aprhost, folder) as server:
        assert replies(server, 24) == [text_of(expected)]
        assert replies(server, 24, repeat_penalty=1) == [text_of(unpenalised)]
        assert replies(server, 1, repeat_penalty=1, logit_bias={plain[0]: 1}) == [text_of(plain[:1])]
    flags = ["--raw", "-p", text_of(PROMPT), "-n", 24, "--ignore-eos", "--backend", "reference"]
    assert aprhost.json("run", folder, *flags)["text"] == text_of(unpenalised)


def test_a_request_overrides_the_model_field_by_field(aprhost, llama, advised):
    stated = {"temperature": 0.7, "top_k": 20, "top_p": 0.8, "repeat_penalty": 1.3, "repeat_last_n": -1}
    changes = [{}, {"temperature": 2}, {"top_k": 2}, {"top_p": 1}, {"repeat_last_n": 1}]
    with serve(aprhost, llama.folder) as server:
        expected = [replies(server, **stated | change) for change in changes]
    assert len({texts[0] for texts in expected}) == len(changes)
    with serve(aprhost, advised(SAMPLED)) as server:
        assert [replies(server, **change) for change in changes] == expected
        assert replies(server, temperature=0) == [text_of(greedy_ids(llama, 12, repetition_penalty=1.3))]


def test_a_model_without_advice_gets_a_cut_off_unless_the_request_has_its_own_idea(aprhost, llama):
    with serve(aprhost, llama.folder) as server:
        assert replies(server) == replies(server, temperature=0.8, top_k=40, top_p=0.95, min_p=0.05)
        assert replies(server) != replies(server, temperature=0)
        assert replies(server, temperature=2) == replies(server, temperature=2, top_k=0, top_p=1, min_p=0)


def test_a_bad_or_unknown_setting_is_named_and_the_rest_is_obeyed(aprhost, llama, advised):
    config = {"temperature": "hot", "top_p": 7, "top_k": 1, "no_repeat_ngram_size": 3, "typical_p": 1.0}
    with serve(aprhost, advised(config)) as server:
        assert replies(server) == replies(server, temperature=0) == [text_of(greedy_ids(llama, 12))]
        assert [name for name in config if f"ignoring '{name}'" in server.log()] == [
            "temperature",
            "top_p",
            "no_repeat_ngram_size",
        ]


def test_a_suppressed_token_is_drawn_where_a_schema_allows_no_other(aprhost, advised):
    config = {"suppress_tokens": list(range(320))}
    schema = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": 7}}}
    with serve(aprhost, advised(config)) as server:
        (choice,) = server.chat(response_format=schema, seed=1).json()["choices"]
    assert (json.loads(choice["message"]["content"]), choice["finish_reason"]) == (7, "stop")


def test_a_folder_keeps_its_advice_in_every_format(aprhost, llama, advised, tmp_path):
    first = greedy_ids(llama, 1, repetition_penalty=1.3)
    folder = advised(SAMPLED | {"suppress_tokens": [40, 41], "begin_suppress_tokens": first})
    outputs = [("a.gguf",), ("b.apr",), ("c.apr", "--dialect", "huggingface"), ("d.safetensors",)]
    found = []
    for model in [folder, *outputs]:
        if model != folder:
            aprhost("convert", folder, tmp_path / model[0], *model[1:])
        with serve(aprhost, folder if model == folder else tmp_path / model[0]) as server:
            found.append(replies(server) + replies(server, temperature=0))
    assert found == found[:1] * 5
    keys = gguf_keys(tmp_path / "a.gguf")
    names = ["temp", "top_k", "top_p", "min_p", "penalty_repeat", "penalty_last_n"]
    assert [keys[f"general.sampling.{name}"][-1] for name in names] == pytest.approx(
        [0.7, 20, 0.8, 0, 1.3, 1024]
    )
    assert keys["tokenizer.ggml.suppress_tokens"][-1] == [40, 41]


def test_the_keys_of_a_gguf_are_obeyed_and_reach_transformers(aprhost, llama, tmp_path):
    import transformers

    banned = greedy_ids(llama, 1)

    def advise(writer):
        writer.add_float32("general.sampling.temp", 0.6)
        writer.add_int32("general.sampling.top_k", 3)
        writer.add_float32("general.sampling.penalty_repeat", 1.1)
        writer.add_array("tokenizer.ggml.suppress_tokens", banned)

    model = write_gguf(llama.model, tmp_path / "m.gguf", edit=advise)
    with serve(aprhost, llama.gguf) as server:
        expected = replies(server, temperature=0.6, top_k=3, repeat_penalty=1.1, logit_bias={banned[0]: -100})
    aprhost("convert", model, tmp_path / "folder")
    for source in [model, tmp_path / "folder"]:
        with serve(aprhost, source) as server:
            assert replies(server) == expected
    config = transformers.GenerationConfig.from_pretrained(tmp_path / "folder")
    stated = (
        config.do_sample,
        config.temperature,
        config.top_k,
        config.repetition_penalty,
        config.suppress_tokens,
    )
    assert stated == (True, 0.6, 3, 1.1, banned)


def test_suppressed_tokens_outlast_a_rewritten_tokenizer(aprhost, llama, tmp_path):
    def edit(writer):
        writer.add_array("tokenizer.ggml.suppress_tokens", [40])
        del writer.kv_data[0]["tokenizer.ggml.token_type"]

    model = write_gguf(llama.model, tmp_path / "m.gguf", edit=edit)
    assert "writes the tokenizer" in aprhost("convert", model, tmp_path / "out.gguf").stderr
    assert gguf_keys(tmp_path / "out.gguf")["tokenizer.ggml.suppress_tokens"][-1] == [40]


def test_config_json_advises_where_there_is_no_generation_config(aprhost, llama, advised):
    folder = advised({})
    (folder / "generation_config.json").unlink()
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"do_sample": True, "top_k": 1}))
    with serve(aprhost, folder) as server:
        assert replies(server) == [text_of(greedy_ids(llama, 12))]
