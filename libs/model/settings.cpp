#include "libs/model/settings.hpp"

#include <cmath>

#include "aprhost/sdk/error.hpp"

namespace aprhost::model {
namespace {

using sdk::fail;
using sdk::Status;

bool is_gguf(const sdk::Container& container) {
  if (container.dialect != sdk::kGgufDialect && container.dialect != sdk::kHuggingFaceDialect) {
    fail(Status::kCannotLoad, "unknown dialect '", container.dialect, "'");
  }
  return container.dialect == sdk::kGgufDialect;
}

void derive_and_check(Settings& s) {
  if (s.layer_count > Settings::kMaxLayers) {
    fail(Status::kMalformed, s.layer_count, " layers are more than the limit of ", Settings::kMaxLayers);
  }
  if (s.feed_forward_width == 0) s.feed_forward_width = 4 * s.width;
  if (s.kv_head_count == 0) s.kv_head_count = s.head_count;
  if (s.head_size == 0) {
    if (s.width % s.head_count != 0) {
      fail(Status::kMalformed, "the width ", s.width, " does not divide into ", s.head_count, " heads");
    }
    s.head_size = s.width / s.head_count;
  }
  if (s.head_count % s.kv_head_count != 0) {
    fail(Status::kMalformed, s.head_count, " heads do not divide among ", s.kv_head_count, " key heads");
  }
  if (uint64_t{s.head_size} * s.head_count > Settings::kMaxSize ||
      (s.head_size % 2 != 0 && !s.architecture->learned_positions)) {
    fail(Status::kMalformed, s.head_count, " heads of size ", s.head_size, " are impossible");
  }
  if (!(s.epsilon >= 0 && s.epsilon < 1)) fail(Status::kMalformed, "the norm's epsilon is ", s.epsilon);
  if (!(s.rope_base > 1 && std::isfinite(s.rope_base)))
    fail(Status::kMalformed, "the RoPE base is ", s.rope_base);
}

}  // namespace

std::string architecture_name(const sdk::Container& container) {
  return is_gguf(container) ? std::string(container.metadata.text("general.architecture").value_or(""))
                            : huggingface_architecture_name(container);
}

Settings Settings::read(const sdk::Container& container) {
  const std::string name = architecture_name(container);
  if (name.empty()) {
    fail(Status::kCannotLoad, "the architecture is not stated: there is no ",
         is_gguf(container) ? "general.architecture" : "config.json with a model_type");
  }
  const auto read_dialect = is_gguf(container) ? read_gguf_settings : read_huggingface_settings;
  Settings settings = read_dialect(container, model::architecture(name));
  derive_and_check(settings);
  return settings;
}

void set_size(Settings& settings, const SizeKey& key, std::string_view name, std::optional<int64_t> value) {
  if (!value) {
    if (key.required) fail(Status::kMalformed, "the setting '", name, "' is missing");
    return;
  }
  if (*value < 1 || *value > Settings::kMaxSize) {
    fail(Status::kMalformed, "the setting '", name, "' is ", *value, "; expected 1 to ", Settings::kMaxSize);
  }
  settings.*key.size = *value;
}

}  // namespace aprhost::model
