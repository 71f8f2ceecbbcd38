#include <algorithm>

#include "aprhost/sdk/cursor.hpp"
#include "aprhost/sdk/entries.hpp"
#include "plugins/formats/apr/apr.hpp"
#include "plugins/formats/apr/exact.hpp"
#include "plugins/formats/apr/header.hpp"
#include "plugins/formats/apr/keys.hpp"
#include "plugins/formats/apr/types.hpp"
#include "plugins/formats/apr/upstream.hpp"
#include "plugins/formats/shared/layout.hpp"
#include "plugins/formats/shared/tensor_writer.hpp"

namespace aprhost::formats {
namespace apr {
namespace {

using sdk::Json;
using sdk::put;

constexpr size_t kMaxNameBytes = 256;

// The data stays in the container's order, and only the index is sorted.
std::vector<IndexEntry> plan_index(const sdk::Container& container) {
  std::vector<IndexEntry> entries;
  uint64_t offset = 0;
  for (const sdk::Tensor& tensor : container.tensors) {
    const std::optional<uint8_t> id = id_of(tensor.type().name);
    if (!id) refuse_to_store(tensor, "APR has no such type");
    if (tensor.name().size() > kMaxNameBytes) refuse_to_store(tensor, "its name is too long for APR");
    entries.push_back({tensor.name(), *id, tensor.shape(), offset, tensor.byte_count()});
    offset += round_up(tensor.byte_count(), kAlignment);
  }
  // Older loaders need a whole output matrix. An entry for the embedding's own bytes is one, and takes no
  // room.
  const auto embedding = std::ranges::find_if(entries, is_embedding, &IndexEntry::name);
  if (embedding != entries.end() && container.find_tensor(kHeadName) == nullptr &&
      container.find_tensor("output.weight") == nullptr) {
    IndexEntry head = *embedding;
    head.name = kHeadName;
    entries.push_back(std::move(head));
  }
  std::ranges::sort(entries, {}, &IndexEntry::name);
  return entries;
}

// The members of the metadata that do not change while the tensors are written, without the closing brace.
std::string fixed_members(const sdk::Container& container, bool tied) {
  // A token need not be UTF-8. Reading the text back shows what that, or any other key, has lost.
  std::string text = to_keys(container, tied).dump(-1, ' ', false, Json::error_handler_t::replace);
  const std::optional<sdk::Value> exact =
      make_exact_entry(container, from_keys(sdk::parse_json(text), container.tensors));
  text.pop_back();
  if (exact) text += sdk::concat(",\"", kExactKey, "\":\"", *exact->text(), '"');
  return text;
}

// All that comes before the data.
std::string make_front(std::string json, const sdk::Metadata& metadata,
                       const std::vector<IndexEntry>& entries, bool for_upstream) {
  for (const sdk::Metadata::Entry& entry : metadata) {
    if (entry.key.starts_with(sdk::kEntryPrefix) && entry.value.text()) {
      json += sdk::concat(',', Json(entry.key).dump(), ':', Json(*entry.value.text()).dump());
    }
  }
  json += '}';
  std::string index;
  for (const IndexEntry& entry : entries) {
    put<uint16_t>(index, entry.name.size());
    index += entry.name;
    put(index, entry.type_id);
    put<uint8_t>(index, entry.shape.size());
    for (const uint64_t extent : entry.shape) put(index, extent);
    put(index, entry.offset);
    put(index, entry.byte_count);
  }
  Header header{.tensor_count = static_cast<uint32_t>(entries.size()),
                .metadata_bytes = static_cast<uint32_t>(json.size()),
                .index_offset = Header::kBytes + round_up(json.size(), kAlignment)};
  header.data_offset = header.index_offset + round_up(index.size(), kAlignment);
  std::string front = header.bytes(for_upstream) + json;
  front.resize(header.index_offset);
  front += index;
  front.resize(header.data_offset);
  return front;
}

}  // namespace
}  // namespace apr

void Apr::write(sdk::Container container, const sdk::Output& output) {
  using namespace apr;
  const std::vector<IndexEntry> entries = plan_index(container);
  const std::string members = fixed_members(container, entries.size() > container.tensors.size());
  const bool for_upstream = suits_upstream(container);
  const uint64_t data_offset = make_front(members, container.metadata, entries, for_upstream).size();

  uint32_t data_checksum = 0;
  TensorWriter data(output, "", data_offset,
                    [&](std::string_view bytes) { data_checksum = checksum(bytes, data_checksum); });
  for (const sdk::Tensor& tensor : container.tensors) data.append(tensor, kAlignment);

  container.metadata = output.final_metadata();
  const std::string front = make_front(members, container.metadata, entries, for_upstream);
  std::string footer;
  put(footer, combine_checksums(checksum(front), data_checksum, data.offset() - data_offset));
  output.write("", data.offset(), footer);
  output.write("", 0, front);
}

}  // namespace aprhost::formats
