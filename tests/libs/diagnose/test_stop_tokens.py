"""`qa` notices a stop token that would cut replies short."""

from support.seeded import make_tokenizer
from support.tiny import write_tiny


def test_a_stop_token_that_is_ordinary_text_fails(gates, tmp_path):
    # A list that has the tokenizer's own EOS is taken as it is.
    stale = make_tokenizer().token_to_id("#")
    gate = gates(write_tiny(tmp_path / "model", eos_token_id=[2, stale]), "stop_token", status=5)[
        "stop_token"
    ]
    assert f"every reply stops at {stale} " in gate["message"]
