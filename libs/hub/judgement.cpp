#include "libs/hub/judgement.hpp"

#include <algorithm>
#include <cstring>
#include <set>

#include "aprhost/sdk/log.hpp"
#include "core/model_file.hpp"
#include "libs/model/network.hpp"

namespace aprhost::hub {
namespace {

// The same name, type and shape. It reads as ones if it is f32, else as zeros, and then joins `read_names`.
sdk::Tensor stand_in_for(const sdk::Tensor& tensor, std::set<std::string>& read_names) {
  const auto read = [&read_names, name = tensor.name(), f32 = tensor.type().name == "f32",
                     row_bytes = tensor.row_bytes()](uint64_t, uint64_t row_count, std::byte* out) {
    read_names.insert(name);
    const float value = f32 ? 1 : 0;
    for (uint64_t at = 0, end = row_count * row_bytes; at < end; at += sizeof value)
      std::memcpy(out + at, &value, std::min<uint64_t>(sizeof value, end - at));
  };
  return {tensor.name(), tensor.type(), tensor.shape(), {.read = read}};
}

void try_loader(sdk::Container container) {
  std::set<std::string> read_names;
  for (sdk::Tensor& tensor : container.tensors) tensor = stand_in_for(tensor, read_names);
  size_t accepted_count = 0;
  try {
    model::Settings::read(container);
    accepted_count = read_names.size();
    if (!container.tensors.empty()) model::Network::read(container);
  } catch (const sdk::Error&) {
    // The loader reads some values, such as RoPE's factors, and its refusal may be of the stand-ins.
    if (read_names.size() == accepted_count) throw;
  }
}

// Empty if the file does not parse, as when a part of its header is missing.
std::optional<sdk::Container> open_stand_in(const core::Registry& registry, const std::string& path) {
  try {
    return core::ModelFile::open(registry, path).container;
  } catch (const sdk::Error& error) {
    if (error.status() != sdk::Status::kMalformed) throw;
    return std::nullopt;
  }
}

void try_preview(const core::Registry& registry, Preview& preview,
                 const std::vector<std::string>& copied_dialects) {
  const auto is_copied = [&](const sdk::Container& container) {
    return std::ranges::count(copied_dialects, container.dialect) != 0;
  };
  if (const auto path = preview.settings()) {
    const auto container = open_stand_in(registry, *path);
    if (!container || is_copied(*container)) return;
    try_loader(*container);
    if (!is_long_download(preview)) return;
  }
  if (preview.missing_bytes() <= Preview::kFirstHeaderBytes) return;
  while (const auto path = preview.more_headers()) {
    const auto container = open_stand_in(registry, *path);
    if (!container) continue;
    if (!is_copied(*container)) try_loader(*container);
    return;
  }
}

}  // namespace

std::optional<std::string> find_obstacle(const core::Registry& registry, Preview& preview,
                                         const std::vector<std::string>& copied_dialects) {
  try {
    try_preview(registry, preview, copied_dialects);
  } catch (const sdk::Error& error) {
    const sdk::Status status = error.status();
    if (status == sdk::Status::kNetworkError || status == sdk::Status::kNotOnHub) throw;
    if (status == sdk::Status::kCannotLoad) return preview.without_folder(error.what());
    // Any other complaint may be about the stand-in, or be met by a manifest.
    sdk::debug("not judged before the download: ", error.what());
  }
  return std::nullopt;
}

}  // namespace aprhost::hub
