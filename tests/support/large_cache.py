"""A seeded GGUF model with few weights and a large KV cache, whose every token depends on all before it."""

import gguf
import numpy as np

from support.scripted import CHATML, spelling

WIDTH, LAYERS, HEADS, HEAD_SIZE = 32, 2, 8, 128
CONTEXT = 1 << 16
TOKEN_BYTES = LAYERS * 2 * HEADS * HEAD_SIZE * 2  # Keys and values, in 16 bits.


def write_large_cache(path):
    """Token n is byte n, for n < 256."""
    random = np.random.default_rng(1)
    tokens = [*(spelling([byte]) for byte in range(256)), "zq", "<|im_end|>", "<|im_start|>"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(LAYERS)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(HEADS)
    writer.add_key_length(HEAD_SIZE)
    writer.add_value_length(HEAD_SIZE)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.NORMAL] * 257 + [gguf.TokenType.CONTROL] * 2)
    writer.add_token_merges(["z q"])
    writer.add_eos_token_id(257)
    writer.add_chat_template(CHATML)

    def add_matrix(name, rows, columns, gain=1.0):
        values = random.normal(0, gain / columns**0.5, (rows, columns))
        writer.add_tensor(f"{name}.weight", values.astype(np.float32))

    add_matrix("token_embd", len(tokens), WIDTH)
    add_matrix("output", len(tokens), WIDTH)
    writer.add_tensor("output_norm.weight", np.ones(WIDTH, np.float32))
    for layer in range(LAYERS):
        for name in ["attn_norm", "ffn_norm"]:
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(WIDTH, np.float32))
        for name in ["attn_q", "attn_k", "attn_v"]:
            add_matrix(f"blk.{layer}.{name}", HEADS * HEAD_SIZE, WIDTH, 1.5)
        add_matrix(f"blk.{layer}.attn_output", WIDTH, HEADS * HEAD_SIZE)
        for name in ["ffn_gate", "ffn_up", "ffn_down"]:
            add_matrix(f"blk.{layer}.{name}", WIDTH, WIDTH)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
