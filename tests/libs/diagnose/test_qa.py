"""The gates and the matrix, on small models. Floors of speed are so low or high that no test is timed."""

import json
import socket

import numpy as np
import pytest
from support import faults, files, hub
from support.scripted import write_scripted
from support.seeded import CHAT_TEMPLATE, gguf_tensors, make_model, make_tokenizer, write_gguf

BRIEFLY = ["--warmup", 1, "--iterations", 2, "--max-tokens", 3]
ANY_EOS = CHAT_TEMPLATE.replace("<|im_end|>", "{{ eos_token }}")


def outcomes(gates):
    return {name: gate["outcome"] for name, gate in gates.items() if not gate["skipped"]}


@pytest.fixture
def reciter(seeded, tmp_path):
    """Gives a model that answers every question with one text, in which no character may come twice.

    Its layers add nothing, so the output matrix is a table of the token that follows each token. `ends` are
    the tokens after the text.
    """

    def make(text, ends=(2,)):
        model, tokenizer = seeded("llama").model, make_tokenizer()
        chain = [tokenizer.encode(character).ids for character in "\n" + text]
        chain = [token for tokens in chain for token in tokens] + list(ends)
        tensors = {name: values.copy() for name, values in gguf_tensors(model).items()}
        for name, values in tensors.items():
            values *= 1e-4 if "attn_output" in name or "ffn_down" in name else 1
        tensors["output_norm.weight"][:] = 1
        tensors["output.weight"][:] = 0
        for token, following in zip(chain, chain[1:], strict=False):
            tensors["output.weight"][following] += tensors["token_embd.weight"][token]
        return write_gguf(model, tmp_path / "reciter.gguf", tensors=tensors)

    return make


def test_a_skipped_gate_has_not_passed(aprhost, gates, seeded):
    model = seeded("llama").gguf
    report = gates(
        model,
        "integrity tokenizer stop_token reference_parity activations format_parity gpu_speedup",
        "--no-gpu",
    )
    ran = ["integrity", "load", "tokenizer", "stop_token", "reference_parity", "activations"]
    assert outcomes(report) == dict.fromkeys(ran, "passed")
    assert [name for name, gate in report.items() if gate["passed"]] == ran
    gates(model, "tokenizer", "--min-executed", 2)
    gates(model, "tokenizer", "--min-executed", 3, status=5)


def stop_at_a_letter(folder):
    faults.edit_json(folder, "generation_config.json", lambda config: config.update(eos_token_id=[2, 40]))


@pytest.mark.parametrize(
    ("plant", "gate", "words"),
    [
        (lambda folder: faults.keep_merges(folder, 0), "tokenizer", "merges are lost"),
        (lambda folder: faults.keep_merges(folder, 0.8), "tokenizer", "merges are lost"),
        (stop_at_a_letter, "stop_token", "wrong EOS"),
        (
            lambda folder: faults.edit_tensors(folder, "1.mlp.up_proj.weight", lambda w: w * 1e4),
            "activations",
            "blk.1",
        ),
        (
            lambda folder: faults.edit_tensors(
                folder, "1.mlp.up_proj.weight", faults.with_value(np.nan, 0, 0)
            ),
            "integrity",
            "layers.1.mlp.up_proj",
        ),
        (
            lambda folder: faults.edit_json(folder, "config.json", lambda c: c.update(hidden_act="relu")),
            "load",
            "relu",
        ),
    ],
)
def test_the_first_failure_names_the_fault(gates, seeded, copy, plant, gate, words):
    folder = copy(seeded("llama").folder)
    plant(folder)
    report = gates(folder, "integrity tokenizer stop_token reference_parity activations", status=5)
    assert next(name for name, outcome in outcomes(report).items() if outcome == "failed") == gate
    assert words in report[gate]["message"]
    assert report["reference_parity"]["outcome"] != "failed"


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["llama-spm", "phi-3", "falcon", "deepseek-coder", "baichuan", "bert-bge"])
def test_sound_tokenizers_pass(gates, test_data, name):
    report = gates(test_data(f"vocab/ggml-vocab-{name}.gguf"), "tokenizer", status=5)
    assert outcomes(report) == {"load": "failed", "tokenizer": "passed"}


def with_template(model, template, eos):
    keys = {"tokenizer.chat_template": template, "tokenizer.ggml.eos_token_id": eos}
    return files.rewrite_gguf(model, model.with_name("templated.gguf"), keys)


@pytest.mark.parametrize(
    ("ends", "eos", "is_sound"),
    [([2], 2, True), ([2, 40], 0, False), ([1, 2], 2, True), ([40], 0, True)],
    ids=["right", "wrong", "a token before the right one", "goes on with text"],
)
def test_the_model_knows_its_eos_if_the_template_takes_any(gates, reciter, ends, eos, is_sound):
    model = with_template(reciter("4.", ends), ANY_EOS, eos)
    gate = gates(model, "stop_token", status=0 if is_sound else 5)["stop_token"]
    assert gate["passed"] if is_sound else "wrong EOS: the model ends its reply with 2 " in gate["message"]


@pytest.mark.parametrize(
    ("logits", "status"),
    [({40: 12, 2: 9}, 5), ({40: 12, 2: 9, 0: 8}, 0), ({2: 12, 0: 11.5}, 5), ({40: 16, 2: 9}, 0)],
)
def test_an_end_that_is_not_the_best_token_counts_too(gates, reciter, seeded, tmp_path, logits, status):
    """`logits` are those after the answer. Token 0 is the EOS, and 40 is text."""
    model, dot = reciter("4."), make_tokenizer().encode(".").ids[0]
    embedding = gguf_tensors(seeded("llama").model)["token_embd.weight"]
    output = np.zeros_like(embedding)
    for token, logit in logits.items():
        output[token] = logit * embedding[dot] / np.linalg.norm(embedding[dot]) / np.sqrt(output.shape[1])
    output[41] = 0.2 * embedding[2]
    keys = {"tokenizer.chat_template": ANY_EOS, "tokenizer.ggml.eos_token_id": 0}
    model = files.rewrite_gguf(model, tmp_path / "b.gguf", keys, {"output.weight": (output, None)})
    gates(model, "stop_token", status=status)


@pytest.mark.parametrize(
    ("after_turn", "after_all", "end"),
    [
        ("<|im_start|>", "{{ eos_token }}", 1),
        ("<|im_start|>{{ eos_token }}", "", 0),
        ("{{ eos_token if loop.last and m.role != 'user' else '<|im_start|>' }}", "", 0),
    ],
    ids=["phi", "command-r", "gpt-oss"],
)
def test_an_eos_after_the_conversation_is_not_the_end_of_a_reply(gates, reciter, after_turn, after_all, end):
    template = "{% for m in messages %}{{ m.content }}" + after_turn + "{% endfor %}" + after_all
    gate = gates(with_template(reciter("4.", [40]), template, 0), "stop_token")["stop_token"]
    assert gate["passed"] and f"the template ends a reply with {end} " in gate["message"]


def test_a_turn_that_ends_with_a_part_of_a_reply_never_stops(gates, tmp_path):
    template = "{% for m in messages %}{{ m.content }}</think>{% endfor %}"
    model = write_scripted(tmp_path / "m.gguf", ["4.", "</think>"], template, markup=["</think>"])
    assert "wrong EOS" in gates(model, "stop_token", status=5)["stop_token"]["message"]


def test_a_template_that_raises_fails_its_gates(gates, reciter):
    model = with_template(reciter("4."), "{{ raise_exception('need a system message') }}", 2)
    report = gates(model, "tokenizer stop_token golden_output", status=5)
    assert report["tokenizer"]["passed"]
    for name in ["stop_token", "golden_output"]:
        assert report[name]["outcome"] == "failed" and "need a system message" in report[name]["message"]


@pytest.mark.parametrize("context", [2, 32, 40])
def test_a_short_context_fails_no_model(aprhost, gates, reciter, tmp_path, context):
    """At 40 the first reply is cut, and not its prompt."""
    model, names = reciter("HEY Paris,4"), "stop_token perplexity golden_output throughput"
    report = gates(model, names + " reference_parity activations", "--context", context)
    for name in names.split():
        assert report[name]["skipped"] and f"--context {context} " in report[name]["message"]
    report = aprhost.json(
        "qa", model, "--matrix", "--cpu", "--context", context, "--work-dir", tmp_path, "-t", 1
    )
    load, *checks = report["cells"][0]["checks"]
    assert load["passed"] and all(check["passed"] or "--context" in check["message"] for check in checks)


@pytest.fixture(scope="module")
def fluent():
    """A model that has learnt the start of the paragraph on which perplexity is measured."""
    import torch

    text = (
        "The town lies on the north bank of the river, about ten miles from the sea. Most of the people "
        "who live there work in the city, and they take the train in the morning."
    )
    model, ids = make_model("llama"), torch.tensor([make_tokenizer().encode(text).ids[:128]])
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    while (loss := model(ids, labels=ids).loss) > 0.5:
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model


@pytest.mark.parametrize(
    "reorder",
    [None, faults.interleave(32), lambda w: w.reshape(-1, 16, 2, w.shape[1]).swapaxes(1, 2)],
    ids=["sound", "twice", "never"],
)
def test_permuted_qk_rows_are_found_without_a_template(gates, fluent, tmp_path, reorder):
    tensors = gguf_tensors(fluent)
    for name, values in tensors.items():
        if reorder and ("attn_q" in name or "attn_k" in name):
            tensors[name] = reorder(values).reshape(values.shape)
    model = with_template(write_gguf(fluent, tmp_path / "model.gguf", tensors=tensors), None, 2)
    gate = gates(model, "perplexity", "--max-perplexity", 1e9, status=5 if reorder else 0)["perplexity"]
    assert "the Q/K rows are permuted" in gate["message"] if reorder else gate["passed"]


@pytest.mark.parametrize(
    ("fault", "words"), [("replay", "only while the nodes are observed"), ("top", "the best token")]
)
def test_a_backend_that_is_right_only_when_observed(gates, diff, seeded, faulty, fault, words):
    model = seeded("llama").gguf
    report = gates(model, "reference_parity", *faulty, "--backend", f"faulty:{fault}", status=5)
    assert words in report["reference_parity"]["message"]
    (finding,) = diff(model, *faulty, "--backend-a", "reference", "--backend-b", f"faulty:{fault}")[
        "findings"
    ]
    assert words in finding["detail"]


def test_a_wrong_op_is_named(gates, seeded, faulty):
    report = gates(
        seeded("llama").gguf, "reference_parity", *faulty, "--backend", "faulty:silu-fused", status=5
    )
    assert "the op silu of faulty:silu-fused is wrong" in report["reference_parity"]["message"]


def test_format_parity(gates, seeded, copy):
    model = seeded("qwen2")
    assert gates(model.gguf, "format_parity", "--safetensors-path", model.folder)["format_parity"]["passed"]
    folder = copy(model.folder)
    faults.edit_tensors(folder, "1.self_attn.o_proj.weight", np.transpose)
    report = gates(model.gguf, "format_parity", "--safetensors-path", folder, status=5)
    assert "blk.1.attn_output.weight: the matrix is transposed" in report["format_parity"]["message"]
    folder = copy(model.folder)
    faults.edit_json(folder, "config.json", lambda config: config.update(rms_norm_eps=0.9))
    report = gates(model.gguf, "format_parity", "--safetensors-path", folder, status=5)
    assert "this file chooses" in report["format_parity"]["message"]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("4,HEY Paris", None),
        ("14,hey Paris", "it lacks '4'"),
        ("4.5,hey Paris", "it lacks '4'"),
        # The second question itself starts with an accepted word.
        ("4,they Paris", "it lacks 'Hello'"),
        ("4,hey", "it lacks 'Paris'"),
        ("4\u0120,hey Paris", "it contains '\u0120'"),
        ("", "it is empty"),
    ],
)
def test_only_the_reply_is_judged(gates, reciter, text, fault):
    gate = gates(reciter(text), "golden_output", status=5 if fault else 0)["golden_output"]
    assert fault in gate["message"] if fault else gate["passed"]


def test_garbage_fails_but_a_base_model_is_not_asked(gates, seeded, tmp_path):
    model = seeded("llama").gguf
    report = gates(model, "golden_output perplexity", status=5)
    assert outcomes(report) == {"load": "passed", "perplexity": "failed", "golden_output": "failed"}
    base = files.rewrite_gguf(model, tmp_path / "base.gguf", {"tokenizer.chat_template": None})
    report = gates(base, "golden_output stop_token perplexity", "--max-perplexity", 1e9)
    assert outcomes(report) == {"load": "passed", "perplexity": "passed"}
    assert "base model" in report["golden_output"]["message"]


def test_throughput_and_regression(aprhost, gates, seeded, tmp_path):
    model, earlier = seeded("llama").gguf, tmp_path / "earlier.json"
    assert (
        gates(model, "throughput", *BRIEFLY, "--assert-tps", 1e9, status=5)["throughput"]["threshold"] == 1e9
    )
    gate = gates(model, "throughput", *BRIEFLY, "--assert-tps", 0)["throughput"]
    assert gate["value"] > 0
    for rate, options, status in [(1e-6, [], 0), (1e12, [], 5), (1e12, ["--regression-threshold", 1], 0)]:
        earlier.write_text(json.dumps({"gates": [{**gate, "value": rate}]}))
        report = gates(model, "", *BRIEFLY, "--previous-report", earlier, *options, status=status)
        assert report["regression"]["outcome"] == ("failed" if status else "passed")
    earlier.write_text(json.dumps({"gates": [{"name": "throughput", "skipped": True}]}))
    assert "earlier.json" in aprhost.refusal(
        "qa", model, "--skip-ollama", "--previous-report", earlier, status=4
    )


def test_only_like_rates_are_compared(gates, seeded, faulty, tmp_path):
    model, earlier = seeded("llama").gguf, tmp_path / "earlier.json"
    gate = gates(model, "throughput", *BRIEFLY, "--cpu", "--assert-tps", 0)["throughput"]

    def reason(model, *options, **changes):
        earlier.write_text(json.dumps({"gates": [{**gate, "value": 1e12, **changes}]}))
        regression = gates(model, "", "--previous-report", earlier, *options)["regression"]
        assert regression["skipped"]
        return regression["message"]

    same = [*BRIEFLY, "--cpu"]
    assert "model was llama" in reason(seeded("qwen2").gguf, *same)
    assert "model was llama" in reason(model, *same, "--quantize", "q8_0")
    assert "backend was cpu" in reason(model, *BRIEFLY, "--backend", "reference")
    assert "max-tokens was 3 and is 32" in reason(model, "--cpu")
    assert "threads was 2 and is 1" in reason(model, *same, conditions=gate["conditions"] | {"threads": "2"})
    assert "does not state" in reason(model, *same, conditions=None)
    assert "a software one" in reason(model, *faulty, "--backend", "faulty:software")


def test_gpu_speedup(gates, seeded, cuda_emulation):
    options = [seeded("llama").gguf, "gpu_speedup", "--add-plugins", cuda_emulation, "--backend", "cuda"]
    options += ["--warmup", 0, "--iterations", 1, "--max-tokens", 1]
    assert gates(*options, "--assert-gpu-speedup", 0)["gpu_speedup"]["passed"]
    assert gates(*options, "--assert-gpu-speedup", 1e9, status=5)["gpu_speedup"]["value"] > 0


def test_ollama(gates, seeded, ollama):
    model = seeded("llama")
    size = sum(values.nbytes for values in gguf_tensors(model.model).values())

    def run(*options, **settings):
        return gates(model.gguf, "ollama_parity", *BRIEFLY, *options, **settings)["ollama_parity"]

    gates(model.gguf, "")
    assert ollama.requests == []
    for name, family, share in [("larger:1", "llama", 2), ("other:1", "qwen2", 1)]:
        ollama.models.append({"name": name, "size": share * size, "details": {"family": family}})
    assert run()["skipped"]
    assert "not found" in run("--ollama-model", "none", status=5)["message"]

    ollama.models.append({"name": "twin:1", "size": size + 1000, "details": {"family": "llama"}})
    ollama.requests.clear()
    assert run(status=5)["threshold"] == 0.4
    request = {
        "model": "twin:1",
        "prompt": "Write a hello world program in Python:",
        "raw": True,
        "stream": False,
    }
    request["options"] = {"temperature": 0, "num_predict": 3}
    assert ollama.requests == [("/api/tags", None)] + 3 * [("/api/generate", request)]
    ollama.token_nanoseconds = 10**15
    for host in ["http://127.0.0.1:{}/", " :{} "]:
        assert run(env={"OLLAMA_HOST": host.format(ollama.server_port)})["passed"]
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        assert (
            "no Ollama answers" in run(env={"OLLAMA_HOST": f"127.0.0.1:{silent.getsockname()[1]}"})["message"]
        )


def test_mistaken_options_are_refused_before_any_gate(aprhost, seeded):
    model = seeded("llama").gguf
    message = aprhost.refusal("qa", model, status=2, env={"OLLAMA_HOST": "not an address"})
    assert "OLLAMA_HOST" in message and "gate:" not in message
    assert "--skip-golden" in aprhost.refusal("qa", model, "--matrix", "--skip-golden", status=2)


def test_trace_flags_a_reply_that_repeats_itself(aprhost, reciter):
    # The line break leads back to the start.
    for text, garbage in [("4.", None), ("4.\n", "it repeats itself")]:
        report = aprhost.json(
            "trace", reciter(text, ends=[] if garbage else [2]), "--payload", "-n", 40, "-t", 1
        )
        assert report["reply"]["garbage"] == garbage


def matrix(aprhost, model, tmp_path, *options):
    """The outcomes by cell, without those of speed."""
    work = tmp_path / "work"
    work.mkdir()
    command = ["qa", model, "--matrix", "--skip-ollama", "--work-dir", work, "-t", 1, "--json", *options]
    report = json.loads(aprhost(*command, status=5).stdout)
    assert list(work.iterdir()) == []
    return {(cell["backend"], cell["format"]): cell for cell in report["cells"]}


def test_the_matrix_scores_each_format(aprhost, reciter, seeded, copy, tmp_path):
    broken = copy(seeded("llama").folder)
    faults.keep_merges(broken, 0)
    faults.edit_json(broken, "config.json", lambda config: config.update(hidden_act="relu"))
    cells = matrix(aprhost, reciter("4."), tmp_path, "--no-gpu", "--safetensors-path", broken)
    assert list(cells) == [("cpu", "gguf"), ("cpu", "safetensors"), ("cpu", "apr")]
    for name in ["gguf", "apr"]:
        checks = cells["cpu", name]["checks"]
        assert [check["points"] for check in checks] == [2, 3, 3, 2, 2, 3]
        assert [check["passed"] for check in checks[:5]] == [True] * 5
    assert (cells["cpu", "safetensors"]["points"], cells["cpu", "safetensors"]["failed_points"]) == (0, 15)


@pytest.mark.heavy
def test_the_matrix_skips_the_speed_of_a_software_device(aprhost, reciter, tmp_path):
    kinds = [
        device["kind"] for device in aprhost.json("plugins")["devices"] if device["name"].startswith("vulkan")
    ]
    if kinds[:1] != ["software"]:
        pytest.skip("the best Vulkan device is not a software one")
    cells = matrix(aprhost, reciter("14\u010a"), tmp_path)
    for name in ["gguf", "safetensors", "apr"]:
        expected = ["passed", "failed", "failed", "failed", "passed"]
        assert [check["outcome"] for check in cells["cpu", name]["checks"][:5]] == expected
        assert [check["outcome"] for check in cells["vulkan", name]["checks"]] == [*expected, "skipped"]
        assert (cells["vulkan", name]["points"], cells["vulkan", name]["skipped_points"]) == (4, 3)


@pytest.mark.heavy
def test_the_usual_command_lines(aprhost, seeded, tmp_path, monkeypatch):
    repository = "Qwen/Qwen2.5-Coder-0.5B-Instruct-GGUF"
    name, local = "qwen2.5-coder-0.5b-instruct-q4_k_m.gguf", "qwen2.5-coder-1.5b-instruct-q4_k_m.gguf"
    monkeypatch.chdir(tmp_path)
    aprhost("convert", seeded("qwen2").folder, local, "--quantize", "q4_k_m")
    monkeypatch.setattr(hub, "REPOSITORY", repository)
    server = hub.Hub()
    server.publish({name: (tmp_path / local).read_bytes()})
    settings = {"HF_ENDPOINT": server.url, "HF_HUB_CACHE": str(tmp_path / "cache"), "no_proxy": "*"}
    text = aprhost("trace", f"hf://{repository}/{name}", "--payload", env=settings).stdout
    server.close()
    for title in ["Prompt", "Tokens", "Stop tokens", "Top tokens", "Reply"]:
        assert f"\n{title}\n" in text

    # Random weights cannot answer.
    rows = dict(
        line.split()[:2]
        for line in aprhost("qa", local, "--skip-ollama", status=5).stdout.splitlines()
        if line
    )
    assert [rows[gate] for gate in ["integrity", "reference_parity", "golden_output", "ollama_parity"]] == [
        "passed",
        "passed",
        "failed",
        "skipped",
    ]
