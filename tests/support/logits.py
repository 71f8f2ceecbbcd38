"""Logits from aprhost and from transformers, and the distances between them."""

import json
import tempfile
from pathlib import Path

import gguf
import numpy as np

# Largest difference of log-probabilities between `reference` and transformers.
REFERENCE_BOUND = 1e-3
# Mean KL divergence between a fast backend and `reference`, with float weights.
FLOAT_KL_BOUND = 1e-4

PROSE = (Path(__file__).parent / "prose.txt").read_text()


def trace(aprhost, model, ids, *options):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "logits.npy"
        aprhost("trace", model, "--ids", "-", "--logits", out, *options, stdin=json.dumps(ids))
        return np.load(out)


def oracle(model, ids):
    import torch

    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].numpy()


def load_oracle(folder):
    import torch
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )


def with_weights_of(model, path):
    """Gives a transformers model the weights of a GGUF file, as the `gguf` package decodes them."""
    import torch

    config = model.config
    stored = {t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(path).tensors}
    if "output.weight" in stored:
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[config.model_type.upper()], config.num_hidden_layers)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            values = stored[names.get_name(name, try_suffixes=(".weight", ".bias"))]
            if config.model_type == "llama" and (".q_proj" in name or ".k_proj" in name):
                pairs = values.reshape(-1, config.head_dim // 2, 2, *values.shape[1:])
                values = pairs.swapaxes(1, 2).reshape(values.shape)
            weight.copy_(torch.tensor(values.T if ".c_" in name else values))
    return model


def log_probabilities(logits):
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def largest_difference(expected, actual):
    return np.abs(log_probabilities(expected) - log_probabilities(actual)).max()


def mean_kl(expected, actual):
    p, q = log_probabilities(expected), log_probabilities(actual)
    return (np.exp(p) * (p - q)).sum(axis=-1).mean()
