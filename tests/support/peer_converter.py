"""Runs llama.cpp's converter on seeded folders: peer_converter.py LLAMA_CPP FOLDER...

Each gives FOLDER.gguf. The converter refuses a vocabulary that it has never seen, so that part is replaced.
"""

import json
import sys
from pathlib import Path


def main(llama_cpp, *folders):
    sys.path[:1] = [llama_cpp, f"{llama_cpp}/gguf-py", str(Path(__file__).parent.parent)]
    import conversion
    import gguf

    from support.seeded import add_tokenizer

    for folder in map(Path, folders):
        config = json.loads((folder / "config.json").read_text())
        model_class = conversion.get_model_class(config["architectures"][0])
        # That of Mistral Small hands the work to an inner class.
        worker = getattr(model_class, "Ministral3Model", model_class)
        worker.set_vocab = lambda self: add_tokenizer(self.gguf_writer)
        model_class.no_mtp = "mtp_num_hidden_layers" not in config
        model_class(folder, gguf.LlamaFileType.ALL_F32, Path(f"{folder}.gguf"), hparams=config).write()


if __name__ == "__main__":
    main(*sys.argv[1:])
