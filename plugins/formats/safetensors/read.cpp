// One file, and an index of files.
#include <algorithm>
#include <map>
#include <unordered_set>

#include "aprhost/sdk/cursor.hpp"
#include "aprhost/sdk/json.hpp"
#include "plugins/formats/safetensors/safetensors.hpp"
#include "plugins/formats/shared/layout.hpp"

namespace aprhost::formats {
namespace {

using sdk::concat;
using sdk::Cursor;
using sdk::fail;
using sdk::Json;
using sdk::require_at_most;
using sdk::Status;

struct TensorEntry {
  std::string name;
  const sdk::TensorType* type;
  sdk::Shape shape;
  std::pair<uint64_t, uint64_t> range;  // From the start of the data.
};

std::vector<uint64_t> read_sizes(const Json& entry, const char* key) {
  const auto sizes = entry.find(key);
  if (sizes == entry.end() || !sizes->is_array() ||
      !std::all_of(sizes->begin(), sizes->end(),
                   [](const Json& size) { return size.is_number_unsigned(); })) {
    fail(Status::kMalformed, "'", key, "' is not a list of sizes");
  }
  return sizes->get<std::vector<uint64_t>>();
}

TensorEntry read_entry(const std::string& name, const Json& entry) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) fail(Status::kMalformed, "'dtype' is not a string");
  const std::vector<uint64_t> offsets = read_sizes(entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    fail(Status::kMalformed, "'data_offsets' is not a start and an end");
  }
  return {name,
          &SafeTensors::type_of(dtype->get<std::string>()),
          read_sizes(entry, "shape"),
          {offsets[0], offsets[1]}};
}

sdk::Metadata read_metadata(const Json& object) {
  sdk::Metadata metadata;
  if (object.is_null()) return metadata;
  if (!object.is_object()) fail(Status::kMalformed, "'__metadata__' is not an object");
  for (const auto& item : object.items()) {
    if (!item.value().is_string())
      fail(Status::kMalformed, "metadata key '", item.key(), "' is not a string");
    metadata.append(item.key(), sdk::Value::of_text(item.value().get_ref<const std::string&>()));
  }
  return metadata;
}

// The format has its tensors fill the data exactly, so a name that occurs twice shows as a gap.
std::vector<sdk::Tensor> map_tensors(std::vector<TensorEntry> entries,
                                     const std::shared_ptr<const sdk::MappedFile>& file,
                                     uint64_t data_offset) {
  std::ranges::stable_sort(entries, {}, &TensorEntry::range);
  std::vector<sdk::Tensor> tensors;
  uint64_t end = 0;
  for (TensorEntry& entry : entries) {
    if (entry.range.first < end) {
      fail(Status::kMalformed, "tensors '", tensors.back().name(), "' and '", entry.name, "' overlap");
    }
    if (entry.range.first > end) {
      fail(Status::kMalformed, entry.range.first - end, " bytes before tensor '", entry.name,
           "' belong to no tensor; a name may occur twice");
    }
    const sdk::Tensor& tensor = tensors.emplace_back(
        sdk::Tensor::mapped(entry.name, *entry.type, std::move(entry.shape), file, data_offset + end));
    if (tensor.byte_count() != entry.range.second - end) {
      fail(Status::kMalformed, "tensor '", entry.name, "' has ", entry.range.second - end, " bytes, but ",
           tensor.type().name, ' ', sdk::to_string(tensor.shape()), " needs ", tensor.byte_count());
    }
    end = entry.range.second;
  }
  if (data_offset + end != file->size()) {
    fail(Status::kMalformed, "the last ", file->size() - data_offset - end, " bytes belong to no tensor");
  }
  return tensors;
}

// By shard, the tensors that the index expects there.
std::map<std::string, std::vector<std::string>> read_weight_map(std::string_view text) {
  require_no_lfs_pointer(text);
  require_at_most("bytes in the index", text.size(), SafeTensors::kMaxHeaderBytes);
  const Json index = sdk::parse_json(text);
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end() || !weight_map->is_object() || weight_map->empty()) {
    fail(Status::kMalformed, "the index has no 'weight_map'");
  }
  std::map<std::string, std::vector<std::string>> shards;
  for (const auto& item : weight_map->items()) {
    const std::string shard = item.value().is_string() ? item.value().get<std::string>() : "";
    if (shard.empty() || shard.starts_with('/') || shard.find('\0') != std::string::npos ||
        concat('/', shard, '/').find("/../") != std::string::npos) {
      fail(Status::kMalformed, "the index puts tensor '", item.key(), "' in '", shard,
           "', which is not a file inside the folder");
    }
    shards[shard].push_back(item.key());
  }
  return shards;
}

}  // namespace

bool SafeTensors::starts_like_file(const std::string& path, std::string_view head) {
  // The format has no magic number, but the high bytes of its length are zero.
  return head.size() > 8 && head[8] == '{' &&
         (head.substr(4, 4) == std::string_view("\0\0\0\0", 4) || path.ends_with(".safetensors"));
}

sdk::Container SafeTensors::read_file(const std::shared_ptr<const sdk::MappedFile>& file) {
  require_no_lfs_pointer(file->content());
  if (!starts_like_file(file->path(), file->content())) {
    if (file->size() == 0) fail(Status::kMalformed, "the file is empty");
    fail(Status::kMalformed, file->content().substr(0, 64).find_first_not_of('\0') == std::string_view::npos
                                 ? "the file begins with zeros, as an interrupted download or copy leaves"
                                 : "this is not a SafeTensors file");
  }
  Cursor cursor(file->content());
  const Json header = sdk::with_subject("the header", [&] {
    const std::string_view text = cursor.take(cursor.read<uint64_t>());
    require_at_most("bytes", text.size(), kMaxHeaderBytes);
    file->detach(cursor.offset());
    return sdk::parse_json(text);
  });

  sdk::Container container{.dialect = std::string(sdk::kHuggingFaceDialect)};
  std::vector<TensorEntry> entries;
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") {
      container.metadata = read_metadata(item.value());
    } else {
      entries.push_back(sdk::with_subject(concat("tensor '", item.key(), "'"),
                                          [&] { return read_entry(item.key(), item.value()); }));
    }
  }
  container.tensors = map_tensors(std::move(entries), file, cursor.offset());
  return container;
}

sdk::Container SafeTensors::read_index(const sdk::MappedFile& index) {
  const std::string folder = index.path().substr(0, index.path().rfind('/') + 1);
  sdk::Container model{.dialect = std::string(sdk::kHuggingFaceDialect)};
  std::unordered_set<std::string> keys;
  // Compared shard by shard, since an index can spell one large file in any number of ways.
  std::unordered_set<std::string> names;
  index.detach(kMaxHeaderBytes);
  for (const auto& listed : read_weight_map(index.content())) {
    const auto file = sdk::with_subject("a shard of the index",
                                        [&] { return sdk::MappedFile::open(folder + listed.first); });
    const sdk::Container shard = sdk::with_subject(listed.first, [&] { return read_file(file); });
    std::unordered_set<std::string_view> present;
    for (const sdk::Tensor& tensor : shard.tensors) {
      present.insert(tensor.name());
      if (!names.insert(tensor.name()).second)
        fail(Status::kMalformed, "there are two tensors named '", tensor.name(), "'");
    }
    for (const std::string& name : listed.second) {
      if (!present.contains(name)) {
        fail(Status::kMalformed, "the index puts tensor '", name, "' in ", listed.first, ", which lacks it");
      }
    }
    for (const sdk::Metadata::Entry& entry : shard.metadata) {
      if (keys.insert(entry.key).second) model.metadata.append(entry.key, entry.value);
    }
    model.tensors.insert(model.tensors.end(), shard.tensors.begin(), shard.tensors.end());
    require_at_most("tensors", model.tensors.size(), kMaxTensors);
  }
  return model;
}

}  // namespace aprhost::formats
