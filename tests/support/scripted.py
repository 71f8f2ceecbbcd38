"""A real GGUF model that answers every prompt with the same tokens, to test what is done with a reply.

Its layer adds nothing, each token of the script has its own dimension, and the output matrix leads from
one to the next. A token that is not in the script leads to the first.
"""

import gguf
import numpy as np

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WIDTH = 32
CONTEXT = 1 << 15


def spelling(data):
    """As a byte-level vocabulary writes these bytes."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in visible]
    return "".join(chr(byte if byte in visible else 256 + others.index(byte)) for byte in data)


def write_scripted(path, pieces, template=CHATML, damaged=False, markup=(), unused=()):
    """`pieces` are texts or bytes, all different and longer than a byte. Token n is byte n, for n < 256.

    `unused` are more tokens, which the model never writes.
    """
    script = [spelling(piece.encode() if isinstance(piece, str) else piece) for piece in pieces]
    plain = [spelling([byte]) for byte in range(256)] + ["zq", *unused] + script
    tokens = [*plain, "<|im_end|>", "<|im_start|>"]
    assert len(set(tokens)) == len(tokens)
    first = len(plain) - len(script)

    embedding = np.zeros((len(tokens), WIDTH), np.float32)
    embedding[:, 0] = 1
    embedding[first : len(plain)] = np.eye(WIDTH)[1 : len(script) + 1]
    output = np.zeros_like(embedding)
    output[first : len(plain) + 1] = 8 * np.eye(WIDTH)[: len(script) + 1]
    if damaged:
        embedding[len(plain) - 1] = np.nan

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(1)
    writer.add_head_count_kv(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    types = [gguf.TokenType.USER_DEFINED if token in markup else gguf.TokenType.NORMAL for token in plain]
    writer.add_token_types(types + [gguf.TokenType.CONTROL] * 2)
    writer.add_token_merges(["z q"])
    writer.add_eos_token_id(len(plain))
    if template:
        writer.add_chat_template(template)
    writer.add_tensor("token_embd.weight", embedding)
    writer.add_tensor("output.weight", output)
    for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]:
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]:
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros((WIDTH, WIDTH), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
