// seeded_model CONFIG LAYERS MIX [OUT [tokenizer]]
//
// Prints a description of the model that CONFIG, the text of a config.json, stands for. With OUT it also
// writes that GGUF file. LAYERS is 0 for all of them. bench/shapes.py is the usual way to run it.
#include <algorithm>
#include <cerrno>
#include <fstream>
#include <iostream>
#include <system_error>

#include "aprhost/abi/format.h"
#include "aprhost/sdk/boundary.hpp"
#include "bench/generator/cut.hpp"
#include "bench/generator/description.hpp"
#include "bench/generator/vocabulary.hpp"
#include "bench/generator/weights.hpp"
#include "core/plugin_folders.hpp"
#include "libs/model/dialect.hpp"

namespace {

using namespace aprhost;

// Unlike a conversion's output it does not wait for the disk, since the file is soon read and then deleted.
class ScratchOutput {
 public:
  ScratchOutput(const std::string& path, const sdk::Metadata& metadata)
      : path_(path), file_(path, std::ios::binary), entries_(metadata.to_abi()) {
    check();
  }

  aprh_format_output abi() {
    return {.struct_size = sizeof(aprh_format_output),
            .context = this,
            .write =
                [](void* self, aprh_str, uint64_t offset, aprh_str bytes, aprh_error* error) {
                  return sdk::guard(error, [&] { sdk::unwrap<ScratchOutput>(self).write(offset, bytes); });
                },
            .final_metadata = [](void* self, const aprh_entry** entries, uint64_t* count,
                                 aprh_error*) -> aprh_status {
              *entries = sdk::unwrap<ScratchOutput>(self).entries_.data();
              *count = sdk::unwrap<ScratchOutput>(self).entries_.size();
              return APRH_OK;
            }};
  }

 private:
  void write(uint64_t offset, aprh_str bytes) {
    file_.seekp(offset).write(bytes.data, bytes.size).flush();
    check();
  }

  void check() const {
    if (!file_)
      sdk::fail(sdk::Status::kIoError, "cannot write ", path_, ": ", std::generic_category().message(errno));
  }

  std::string path_;
  std::ofstream file_;
  std::vector<aprh_entry> entries_;
};

void write_gguf(const core::Registry& registry, const sdk::Container& container, const std::string& path) {
  const auto plugin = std::ranges::find(registry.plugins(), "gguf", &core::PluginManifest::id);
  if (plugin == registry.plugins().end())
    sdk::fail(sdk::Status::kCannotLoad, "no plugin writes GGUF: ", registry.describe_installed("format"));
  ScratchOutput output(path, container.metadata);
  const aprh_format_output sink = output.abi();
  sdk::call(core::Registry::load<aprh_format_api>(*plugin, APRH_FORMAT_ID).writer->write,
            sdk::AbiContainer(container).get(), &sink);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 4)
    sdk::fail(sdk::Status::kBadArgument, "usage: seeded_model CONFIG LAYERS MIX [OUT [tokenizer]]");
  const core::Registry registry({.usual = core::default_plugin_folders()});
  const auto whole = model::Settings::read({.dialect = std::string(sdk::kHuggingFaceDialect),
                                            .assets = {sdk::Asset::owned("config.json", argv[1])}});
  const uint32_t layer_count = std::stoul(argv[2]);
  const model::Settings settings = layer_count == 0 ? whole : bench::cut(whole, layer_count);
  const model::Network network = bench::seeded_network(registry, settings, whole, argv[3]);
  if (argc > 4) {
    sdk::Container container = model::to_dialect(network, sdk::kGgufDialect);
    container.metadata.set("tokenizer.ggml.model", sdk::Value::of_text("none"));  // llama.cpp asks for it.
    if (argc > 5) bench::add_vocabulary(container.metadata, settings.vocabulary_size);
    write_gguf(registry, container, argv[4]);
  }
  std::cout << bench::describe(network, whole.layer_count) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
