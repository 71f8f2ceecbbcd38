"""SentencePiece vocabularies in each form that a publisher or a converter gives them."""

import io

import sentencepiece
from sentencepiece import sentencepiece_model_pb2

from support.seeded import TEXT
from support.vocabularies import random_texts, write_folder

NORMAL, UNKNOWN, CONTROL, USER_DEFINED = 1, 2, 3, 4
TURN_MARKERS = ["<start_of_turn>", "<end_of_turn>"]
HTML_TAGS = [f"<{slash}{name}>" for slash in ["", "/"] for name in ["table", "tr", "td", "b", "s", "bbox"]]


class Vocabulary:
    def __init__(self, data):
        self.data = data
        self.oracle = sentencepiece.SentencePieceProcessor(model_proto=data)
        self.pieces = list(sentencepiece_model_pb2.ModelProto.FromString(data).pieces)

    def write_folder(self, folder, template, **config):
        """As transformers saves it, less tokenizer.json: the config lists each symbol as not normalized."""
        added = {
            token: {
                "content": piece.piece,
                "normalized": False,
                "special": piece.type != USER_DEFINED or piece.piece in TURN_MARKERS,
            }
            for token, piece in enumerate(self.pieces)
            if piece.type in (UNKNOWN, CONTROL, USER_DEFINED)
        }
        config = {"added_tokens_decoder": added, "chat_template": template, **config}
        return write_folder(folder, tokenizer_model=self.data, tokenizer_config_json=config)

    def gguf_keys(self, template):
        """As llama.cpp's converter writes that folder."""
        return {
            "model": "llama",
            "tokens": [p.piece.replace("▁", " ") if p.type == USER_DEFINED else p.piece for p in self.pieces],
            "scores": [piece.score for piece in self.pieces],
            "token_type": [CONTROL if p.piece in TURN_MARKERS else p.type for p in self.pieces],
            "bos_token_id": self.oracle.bos_id(),
            "eos_token_id": self.oracle.eos_id(),
            "tokenizer.chat_template": template,
        }

    def apr_keys(self, template, merges):
        """As the apr tool imports a folder: no types, spare ids as <unk>, and merges or else scores."""
        texts = [piece.piece for piece in self.pieces]
        keys = {
            "tokenizer.vocabulary": texts + ["<unk>"] * 3,
            "tokenizer.bos_token_id": self.oracle.bos_id(),
            "tokenizer.eos_token_id": self.oracle.eos_id(),
            "chat_template": template,
        }
        if not merges:
            return keys | {"tokenizer.scores": [piece.score for piece in self.pieces] + [0.0] * 3}
        known = set(texts)
        ranked = sorted((p for p in self.pieces if p.type in (NORMAL, USER_DEFINED)), key=lambda p: -p.score)
        pairs = [(p.piece[:cut], p.piece[cut:]) for p in ranked for cut in range(len(p.piece) - 1, 0, -1)]
        return keys | {"tokenizer.merges": [f"{a} {b}" for a, b in pairs if a in known and b in known]}


def train_like_gemma():
    """A small vocabulary with the settings and the kinds of user-defined symbols that Gemma's has."""
    spaces = ["▁" * count for count in range(2, 32)]
    symbols = ["<mask>", "<unused0>", *TURN_MARKERS, "\n", "\n\n", *spaces, *HTML_TAGS]
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([TEXT, "user model <p> </p> start_of_turn", *random_texts(20, seed=1)]),
        model_writer=model,
        model_type="bpe",
        vocab_size=900,
        byte_fallback=True,
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        user_defined_symbols=symbols,
        pad_id=0,
        eos_id=1,
        bos_id=2,
        unk_id=3,
        eos_piece="<eos>",
        bos_piece="<bos>",
        num_threads=1,
        minloglevel=2,
    )
    return Vocabulary(model.getvalue())
