"""A model that cannot run is refused before its weights are downloaded, for the loader's own reason."""

import json

import gguf
import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import save
from support.hub import REPOSITORY
from support.tiny import tiny_tensors

REF = f"hf://{REPOSITORY}"
Q = gguf.GGMLQuantizationType
MIB = 1 << 20


def write_llama(folder, architecture="llama", stored=Q.F16, header_bytes=0, **options):
    """17 MiB or more, with the RoPE factors of Llama 3 far from the header."""
    width, rows = 256, 17 * MIB // (256 * 2)
    writer = gguf.GGUFWriter(folder / "m.gguf", architecture, **options)
    writer.add_description("x" * (header_bytes + 1))
    writer.add_context_length(256)
    writer.add_embedding_length(width)
    writer.add_block_count(1)
    writer.add_feed_forward_length(width)
    writer.add_head_count(4)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(1e4)
    writer.add_tensor("token_embd.weight", np.full((rows, width), 0.5, np.float16))
    writer.add_tensor("rope_freqs.weight", np.linspace(1, 8, 32, dtype=np.float32))
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up"):
        writer.add_tensor(f"blk.0.{name}.weight", np.eye(width, dtype=np.float16))
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[stored]
    blocks = np.ones((width, width // block_values * block_bytes), np.uint8)
    writer.add_tensor("blk.0.ffn_down.weight", blocks, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {path.name: path.read_bytes() for path in sorted(folder.glob("*.gguf"))}


def with_config(files, **settings):
    return files | {"config.json": json.dumps(json.loads(files["config.json"]) | settings).encode()}


def assert_refused_as_on_disk(aprhost, hub, path):
    reason = aprhost.refusal("bench", path, status=6).strip().split(f"{path}: ")[1]
    assert reason in aprhost.refusal("run", REF, "-p", "a", status=6)
    assert hub.sent_bytes < 4 * MIB


@pytest.mark.parametrize("listing", [True, False])
@pytest.mark.parametrize(
    "settings",
    [{"model_type": "rwkv9"}, {"quantization_config": {"quant_method": "awq"}}, {"hidden_act": "relu2"}],
    ids=lambda settings: next(iter(settings)),
)
def test_a_folder_is_judged_by_its_config(aprhost, hub, tiny_files, tmp_path, settings, listing):
    hub.listing = listing
    files = with_config(tiny_files, **settings)
    hub.publish(files)
    (tmp_path / "m").mkdir()
    for name, content in files.items():
        (tmp_path / "m" / name).write_bytes(content)
    assert_refused_as_on_disk(aprhost, hub, tmp_path / "m")
    assert hub.downloads() == ["config.json"]


def test_large_shards_are_judged_by_their_headers(aprhost, hub, tiny_files):
    tensors = tiny_tensors(rows=70_000)
    extra = {"model.layers.0.self_attn.sinks": np.ones(2, np.float32)}
    names = dict.fromkeys(tensors, "a.safetensors") | dict.fromkeys(extra, "b.safetensors")
    del tiny_files["model.safetensors"]
    hub.publish(
        with_config(tiny_files, vocab_size=70_000)
        | {"a.safetensors": save(tensors), "b.safetensors": save(extra)}
        | {"model.safetensors.index.json": json.dumps({"weight_map": names}).encode()}
    )
    assert "self_attn.sinks" in aprhost.refusal("run", REF, "-p", "a", status=6)
    assert hub.sent_bytes < MIB


@pytest.mark.parametrize(
    "options",
    [
        {"architecture": "rwkv9"},
        {"architecture": "rwkv9", "header_bytes": MIB},
        {"stored": Q.IQ1_S},
        {"stored": Q.IQ1_S, "split_max_tensors": 5},
    ],
    ids=["architecture", "long header", "type", "type in the last part"],
)
def test_a_gguf_is_judged_by_its_header(aprhost, hub, tmp_path, options):
    files = write_llama(tmp_path, **options)
    hub.publish(files)
    assert_refused_as_on_disk(aprhost, hub, tmp_path / next(iter(files)))


def test_a_server_that_ignores_ranges_is_cut_short(aprhost, hub, cache, tmp_path):
    (content,) = write_llama(tmp_path, architecture="rwkv9").values()
    hub.publish({"m.gguf": content})
    # The rest never comes.
    hub.faults["storage"] = [lambda request: request.reply(200, body=content, cut_at=MIB)]
    assert "rwkv9" in aprhost.refusal("run", REF, "-p", "a", status=6)
    assert [seen.server for seen in hub.requests].count("storage") == 1 and not list(cache.glob("blobs/*"))
    assert huggingface_hub.scan_cache_dir(cache.parent).warnings == []


@pytest.mark.parametrize("temporary", ["tmp", "absent"])
def test_a_supported_model_is_downloaded_and_nothing_is_left(aprhost, hub, cache, tmp_path, temporary):
    files = write_llama(tmp_path, split_max_tensors=5)
    hub.publish(files)
    (tmp_path / "tmp").mkdir()
    result = aprhost("pull", REF, env={"TMPDIR": str(tmp_path / temporary)})
    assert "cannot run" not in result.stderr and not list((tmp_path / "tmp").iterdir())
    assert {path.name: path.read_bytes() for path in cache.glob("snapshots/*/*")} == files


@pytest.mark.parametrize("command", ["run", "chat", "serve", "bench", "perplexity", "qa", "convert"])
def test_each_command_that_needs_the_network_refuses_early(aprhost, hub, tiny_files, tmp_path, command):
    hub.publish(with_config(tiny_files, model_type="rwkv9"))
    (tmp_path / "text").write_text("the fox")
    more = {
        "run": ["-p", "a"],
        "serve": ["--port", 0],
        "perplexity": ["-f", tmp_path / "text"],
        "convert": [tmp_path / "m.gguf"],
    }
    assert "rwkv9" in aprhost.refusal(command, REF, *more.get(command, []), status=6)
    assert hub.downloads() == ["config.json"]


@pytest.mark.parametrize("command", ["inspect", "tensors", "validate", "convert"])
def test_a_model_that_cannot_run_can_be_examined_and_copied(aprhost, hub, tiny_files, tmp_path, command):
    hub.publish(with_config(tiny_files, model_type="rwkv9"))
    aprhost(command, REF, *[tmp_path / "copy.safetensors"] * (command == "convert"))
    assert "model.safetensors" in hub.downloads()


def test_pull_warns_first_and_goes_on(aprhost, hub, tmp_path):
    hub.publish(write_llama(tmp_path, architecture="rwkv9"))
    warning, progress = aprhost("pull", REF).stderr.splitlines()[:2]
    assert "cannot run" in warning and "rwkv9" in warning and "downloading m.gguf" in progress


def test_a_download_larger_than_the_disk_is_announced(aprhost, hub):
    hub.publish({"m.gguf": b"weights"})
    hub.headers = {"X-Linked-Size": 1 << 60}
    assert f"needs {1 << 40} MiB, but the disk has" in aprhost.refusal("inspect", REF, status=5)


ADAPTER = {
    "adapter_config.json": b'{"base_model_name_or_path": "org/base"}',
    "adapter_model.safetensors": save({"lora_A.weight": np.ones((1, 1), np.float32)}),
}


def test_an_adapter_comes_with_the_weights_beside_it(aprhost, hub, cache, tiny_files):
    hub.publish(tiny_files | ADAPTER)
    assert "--no-lora" in aprhost.refusal("run", REF, "-p", "a", status=6)
    assert set(ADAPTER) <= set(hub.downloads())
    for path in cache.glob("snapshots/*/adapter*"):
        path.unlink()
    aprhost("run", REF, "-p", "a", "-n", 1, "--no-lora", "--offline")
    assert "adapter_config.json" in aprhost.refusal("run", REF, "-p", "a", "--offline", status=10)


def test_a_repository_with_only_an_adapter_is_named_as_one(aprhost, hub):
    hub.publish(ADAPTER)
    assert "adapter for the base model 'org/base'" in aprhost.refusal("run", REF, "-p", "a", status=6)
