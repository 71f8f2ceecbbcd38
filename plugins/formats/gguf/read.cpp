#include <algorithm>

#include "aprhost/sdk/cursor.hpp"
#include "aprhost/sdk/mapped_file.hpp"
#include "aprhost/sdk/packed_metadata.hpp"
#include "plugins/formats/gguf/gguf.hpp"
#include "plugins/formats/shared/layout.hpp"

namespace aprhost::formats {
namespace {

using sdk::concat;
using sdk::Cursor;
using sdk::fail;
using sdk::require_at_most;
using sdk::Status;

// Only the first shard has the vocabulary.
constexpr uint64_t kLikelyHeaderBytes = 2 << 20;
constexpr uint64_t kLikelyShardHeaderBytes = 32 << 10;

struct TensorEntry {
  std::string_view name;
  sdk::Shape shape;
  const sdk::TensorType* type;
  uint64_t offset;
};

// One file, which may be one shard of a model.
class Reader {
 public:
  // The header must end within the file's first `byte_count` bytes.
  Reader(const std::shared_ptr<const sdk::MappedFile>& file, uint64_t byte_count)
      : file_(file), cursor_(file->content().substr(0, byte_count)) {}

  sdk::Container read() {
    read_version();
    const auto tensor_count = cursor_.read<uint64_t>();
    const auto key_count = cursor_.read<uint64_t>();
    require_at_most("tensors", tensor_count, kMaxTensors);

    sdk::Container container{.dialect = std::string(sdk::kGgufDialect),
                             .metadata = sdk::unpack_metadata(cursor_, key_count, file_)};
    std::vector<TensorEntry> entries;
    for (uint64_t i = 0; i < tensor_count; ++i) {
      const std::string_view name =
          sdk::with_subject("the tensor table", [&] { return sdk::unpack_name(cursor_); });
      entries.push_back(sdk::with_subject(concat("tensor '", name, "'"), [&] { return read_entry(name); }));
    }

    file_->detach(cursor_.offset());  // The metadata points into the header, and outlives this call.
    const uint64_t alignment = Gguf::alignment(container.metadata);
    const uint64_t data_offset = round_up(cursor_.offset(), alignment);
    for (TensorEntry& entry : entries) {
      if (entry.offset % alignment != 0 || entry.offset > UINT64_MAX - data_offset) {
        fail(Status::kMalformed, "tensor '", entry.name, "' has the impossible offset ", entry.offset,
             " (the alignment is ", alignment, ")");
      }
      container.tensors.push_back(sdk::Tensor::mapped(
          std::string(entry.name), *entry.type, std::move(entry.shape), file_, data_offset + entry.offset));
    }
    require_no_overlap(container.tensors);
    return container;
  }

 private:
  void read_version() {
    require_no_lfs_pointer(file_->content());
    const std::string_view magic = cursor_.take(4);
    if (magic != "GGUF") {
      fail(Status::kMalformed,
           magic.ends_with("gg") ? "this is a GGML file, the format before GGUF" : "this is not a GGUF file");
    }
    const auto version = cursor_.read<uint32_t>();
    if (version != 0 && (version & 0xFFFF) == 0) {
      fail(Status::kMalformed, "this GGUF file is big-endian; only little-endian ones can be read");
    }
    if (version != 2 && version != 3) {
      fail(Status::kMalformed, "this is GGUF version ", version, "; versions 2 and 3 can be read");
    }
  }

  TensorEntry read_entry(std::string_view name) {
    const auto rank = cursor_.read<uint32_t>();
    require_at_most("dimensions", rank, Gguf::kMaxRank);
    sdk::Shape shape(rank);
    for (uint32_t i = rank; i-- > 0;) {
      shape[i] = cursor_.read<uint64_t>();
      if (shape[i] == 0) fail(Status::kMalformed, "a dimension is zero");
    }
    const sdk::TensorType& type = Gguf::type_of(cursor_.read<uint32_t>());
    return {name, std::move(shape), &type, cursor_.read<uint64_t>()};
  }

  std::shared_ptr<const sdk::MappedFile> file_;
  Cursor cursor_;
};

// The header is parsed from a copy, so that the file may be truncated meanwhile. It does not state its
// length, so the copy grows from `likely_bytes` until it is enough.
sdk::Container read_one_file(const std::shared_ptr<const sdk::MappedFile>& file, uint64_t likely_bytes) {
  constexpr uint64_t kMostCopiedBytes = 64 << 20;
  for (uint64_t bytes = likely_bytes;; bytes *= 2) {
    file->detach(bytes);
    if (bytes >= std::min(file->size(), kMostCopiedBytes)) return Reader(file, file->size()).read();
    try {
      return Reader(file, bytes).read();
    } catch (const sdk::Error&) {
      continue;  // If the fault is the file's, the last turn reports it.
    }
  }
}

// "-00002-of-00003.gguf"
std::string shard_suffix(int64_t index, int64_t count) {
  const auto five_digits = [](int64_t number) { return concat(100000 + number).substr(1); };
  return concat('-', five_digits(index + 1), "-of-", five_digits(count), ".gguf");
}

void add_other_shards(sdk::Container& model, const std::string& first_path, int64_t count) {
  require_at_most("shards", count, 99999);
  const std::string suffix = shard_suffix(0, count);
  if (const int64_t index = model.metadata.integer("split.no").value_or(0); index != 0) {
    fail(Status::kMalformed, "this is not the first of the model's ", count,
         " shards; name the file that ends in ", suffix);
  }
  if (!first_path.ends_with(suffix)) {
    fail(Status::kMalformed, "this is the first of ", count,
         " shards; to find the others, its name must end in ", suffix);
  }
  for (int64_t index = 1; index < count; ++index) {
    const std::string path =
        first_path.substr(0, first_path.size() - suffix.size()) + shard_suffix(index, count);
    const auto file = sdk::with_subject(concat("shard ", index + 1, " of ", count),
                                        [&] { return sdk::MappedFile::open(path); });
    sdk::with_subject(path, [&] {
      const sdk::Container shard = read_one_file(file, kLikelyShardHeaderBytes);
      if (shard.metadata.integer("split.no") != index || shard.metadata.integer("split.count") != count) {
        fail(Status::kMalformed, "its metadata does not say that it is shard ", index + 1, " of ", count);
      }
      model.tensors.insert(model.tensors.end(), shard.tensors.begin(), shard.tensors.end());
      require_at_most("tensors", model.tensors.size(), kMaxTensors);
    });
  }
  const std::optional<int64_t> expected = model.metadata.integer("split.tensors.count");
  if (expected && *expected != std::ssize(model.tensors)) {
    fail(Status::kMalformed, "the shards hold ", model.tensors.size(), " tensors; split.tensors.count is ",
         *expected);
  }
}

}  // namespace

sdk::Container Gguf::open(const std::string& path) {
  sdk::Container model = read_one_file(sdk::MappedFile::open(path), kLikelyHeaderBytes);
  if (const int64_t count = model.metadata.integer("split.count").value_or(1); count > 1) {
    add_other_shards(model, path, count);
  }
  // These describe the files, not the model.
  for (const char* key : {"split.no", "split.count", "split.tensors.count"}) model.metadata.erase(key);
  require_unique_names(model.tensors);
  return model;
}

}  // namespace aprhost::formats
