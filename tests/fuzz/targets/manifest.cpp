// A plugin's manifest or a model's.
// clang-format off
// Links: aprhost_core
// Words: core/plugin_manifest.cpp core/model_manifest.cpp
// Seed: abi = 1\nid = "a"\nversion = "1"\nkind = "tokenizer"\nlibrary = "a.so"\nalgorithms = ["b"]\npriority = 2
// Seed: abi = 0x1 # é\r\nid = '''a'''\nversion = """\\u00e9"""\nkind = ""\nlibrary = ""\nx = {y = [1e3, 2020-01-02T03:04:05Z]}
// Seed: [model]\narchitecture = "a"\nsizes.width = 1_0\n[tokenizer]\npre = "qwen2"\nsteps = ["a.b"]\npattern = '\\p{L}'
// Seed: [tokenizer.special_tokens]\neos_token = "</s>"\n[tokenizer.added_tokens]\n"<é>" = 3
// Seed: [tokenizer.added_tokens]\n"'" = 1\n"a\\tb" = 2\n"\\n" = 3\n"" = 4\n"\\u009d" = 5
// clang-format on
#include "core/model_manifest.hpp"
#include "core/plugin_manifest.hpp"
#include "tests/fuzz/fuzz.hpp"

void aprhost::fuzz::try_input(std::string_view input) {
  const std::string path = write_file("a.toml", input);
  if (input.find("abi") != std::string_view::npos) {
    const std::string library = core::PluginManifest::read(path).library_path;
    require(library.rfind('/') == path.rfind('/') && library.find('\0') == std::string::npos,
            "the library is beside its manifest");
    return;
  }
  const core::ModelManifest manifest = core::ModelManifest::read(path);
  without_refusal("a printed manifest says the same", [&] {
    const core::ModelManifest copy = core::ModelManifest::read(write_file("b.toml", manifest.to_toml()));
    manifest.require_agreement(copy);
    copy.require_agreement(manifest);
  });
}
