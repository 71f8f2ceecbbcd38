// The entries `aprhost.blocks` and `aprhost.assets`.
#include <algorithm>
#include <unordered_map>

#include "aprhost/sdk/entries.hpp"
#include "plugins/formats/safetensors/safetensors.hpp"

namespace aprhost::formats {
namespace {

using sdk::Tensor;

constexpr const char* kBlocksKey = "aprhost.blocks";
constexpr const char* kAssetsKey = "aprhost.assets";

// The same rows of bytes, as another type.
Tensor retyped(const Tensor& tensor, const sdk::TensorType& type) {
  if (tensor.shape().empty() || tensor.row_bytes() % type.block_bytes != 0) {
    sdk::fail(sdk::Status::kMalformed, "the rows of tensor '", tensor.name(), "' are not blocks of ",
              type.name);
  }
  sdk::Shape shape = tensor.shape();
  shape.back() = tensor.row_bytes() / type.block_bytes * type.block_values;
  return {
      tensor.name(),
      type,
      std::move(shape),
      {.data = tensor.data(),
       .read = [tensor](uint64_t first, uint64_t count, std::byte* out) { tensor.read(first, count, out); },
       .evict = [tensor](uint64_t first, uint64_t count) { tensor.evict(first, count); },
       .locate = [tensor](uint64_t first, bool will_read) { return tensor.locate(first, will_read); }}};
}

std::string fingerprint_of_tensors(const sdk::Container& container) {
  return sdk::fingerprint({.tensors = container.tensors});
}

void stow(sdk::Container& container, const char* key, const sdk::Metadata& content) {
  if (content.size() == 0) return;
  container.metadata.set(key,
                         sdk::make_entry(fingerprint_of_tensors(container), sdk::encode_payload(content)));
}

sdk::Metadata take(sdk::Container& container, const char* key) {
  const sdk::Value* entry = container.metadata.find(key);
  if (entry == nullptr) return {};
  const std::optional<std::string_view> payload =
      sdk::read_entry(key, *entry, fingerprint_of_tensors(container));
  sdk::Metadata content;
  if (payload) content = sdk::with_subject(key, [&] { return sdk::decode_payload(*payload); });
  container.metadata.erase(key);
  return content;
}

}  // namespace

void SafeTensors::stow_blocks(sdk::Container& container) {
  std::vector<std::string> names;
  std::vector<std::string> types;
  for (Tensor& tensor : container.tensors) {
    if (!tensor.type().is_quantized()) continue;
    names.push_back(tensor.name());
    types.emplace_back(tensor.type().name);
    tensor = retyped(tensor, sdk::tensor_type("u8"));
  }
  if (names.empty()) return;
  sdk::Metadata content;
  content.append("names", sdk::Value::of_texts(std::move(names)));
  content.append("types", sdk::Value::of_texts(std::move(types)));
  stow(container, kBlocksKey, content);
}

void SafeTensors::stow_assets(sdk::Container& container) {
  sdk::Metadata content;
  sdk::add_assets(content, container.assets);
  stow(container, kAssetsKey, content);
  container.assets.clear();
}

void SafeTensors::unstow(sdk::Container& container) {
  container.assets = sdk::assets_in(take(container, kAssetsKey));

  const sdk::Metadata blocks = take(container, kBlocksKey);
  const auto names = blocks.texts("names").value_or(std::span<const aprh_str>());
  const auto types = blocks.texts("types").value_or(std::span<const aprh_str>());
  if (names.size() != types.size()) sdk::fail(sdk::Status::kMalformed, kBlocksKey, " lacks a name or a type");
  std::unordered_map<std::string_view, std::string_view> type_by_name;
  for (size_t i = 0; i < names.size(); ++i) type_by_name[sdk::view(names[i])] = sdk::view(types[i]);
  for (Tensor& tensor : container.tensors) {
    if (const auto type = type_by_name.find(tensor.name()); type != type_by_name.end()) {
      tensor = retyped(tensor, sdk::tensor_type(type->second));
    }
  }
}

}  // namespace aprhost::formats
