#include <algorithm>

#include "aprhost/sdk/cursor.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/threads.hpp"
#include "plugins/formats/apr/apr.hpp"
#include "plugins/formats/apr/exact.hpp"
#include "plugins/formats/apr/header.hpp"
#include "plugins/formats/apr/keys.hpp"
#include "plugins/formats/apr/types.hpp"
#include "plugins/formats/shared/layout.hpp"

namespace aprhost::formats {
namespace apr {
namespace {

using sdk::fail;
using sdk::Status;

constexpr uint64_t kMaxMetadataBytes = 100'000'000;

// Copies what lies before the tensors, so that it can be parsed even if the file is truncated meanwhile.
Header read_header(const sdk::MappedFile& file) {
  const Header header = Header::read(file.content());
  file.detach(std::min(header.data_offset, 2 * kMaxMetadataBytes));
  return header;
}

IndexEntry read_entry(sdk::Cursor& cursor) {
  IndexEntry entry{std::string(cursor.take(cursor.read<uint16_t>())), cursor.read<uint8_t>()};
  entry.shape.resize(cursor.read<uint8_t>());
  for (uint64_t& extent : entry.shape) extent = cursor.read<uint64_t>();
  entry.offset = cursor.read<uint64_t>();
  entry.byte_count = cursor.read<uint64_t>();
  return entry;
}

// The entries in the order of their data, each inside the file.
std::vector<IndexEntry> read_index(std::string_view file, const Header& header) {
  sdk::require_at_most("tensors", header.tensor_count, kMaxTensors);
  sdk::Cursor cursor(file.substr(0, header.data_offset), header.index_offset);
  std::vector<IndexEntry> entries;
  sdk::with_subject("the tensor index", [&] {
    for (uint32_t i = 0; i < header.tensor_count; ++i) entries.push_back(read_entry(cursor));
  });
  std::ranges::stable_sort(entries, {}, &IndexEntry::offset);
  for (const IndexEntry& entry : entries) {
    const uint64_t data_bytes = file.size() - header.data_offset;
    const uint64_t present = data_bytes - std::min(entry.offset, data_bytes);
    if (entry.offset > data_bytes || entry.byte_count > present) {
      fail(Status::kMalformed, "truncated: tensor '", entry.name, "' needs ", entry.byte_count,
           " bytes at offset ", entry.offset, " of the data, but the file has only ", present, " there (",
           file.size(), " in all)");
    }
  }
  return entries;
}

// Some files end with the last tensor's padding.
bool has_footer(std::string_view file, const Header& header, const std::vector<IndexEntry>& entries) {
  uint64_t end = header.data_offset;
  for (const IndexEntry& entry : entries) {
    end = std::max(end, header.data_offset + entry.offset + round_up(entry.byte_count, kAlignment));
  }
  if (file.size() != end && file.size() != end + 4) {
    fail(Status::kMalformed, file.size() < end + 4 ? "truncated: " : "", "the file has ", file.size(),
         " bytes, but its tensors and checksum end at ", end + 4);
  }
  return file.size() != end;
}

// A tied output matrix is absent, has no bytes, shares the embedding's, or is a copy. The container keeps
// only the copy, under the name of the dialect.
void resolve_head(std::vector<IndexEntry>& entries) {
  const auto head = std::ranges::find(entries, kHeadName, &IndexEntry::name);
  const auto embedding = std::ranges::find_if(entries, is_embedding, &IndexEntry::name);
  if (head == entries.end() || embedding == entries.end()) return;
  const bool shared = head->offset == embedding->offset && head->byte_count == embedding->byte_count &&
                      head->type_id == embedding->type_id;
  if (head->shape == embedding->shape && (head->byte_count == 0 || shared)) {
    entries.erase(head);
  } else if (embedding->name == "token_embd.weight") {
    head->name = "output.weight";
  }
}

// Upstream's importer of SafeTensors does not name the algorithm. The host works out the rest that it omits.
void complete(sdk::Container& container) {
  sdk::Metadata& metadata = container.metadata;
  if (metadata.find("tokenizer.ggml.tokens") == nullptr || metadata.find("tokenizer.ggml.model") != nullptr)
    return;
  const bool has_merges = metadata.find("tokenizer.ggml.merges") != nullptr;
  metadata.append("tokenizer.ggml.model", sdk::Value::of_text(has_merges ? "gpt2" : "llama"));
}

// aprender's import turns the shapes of matrices round, but leaves those of stacked experts in GGUF's order.
void resolve_expert_shapes(std::vector<IndexEntry>& entries, const sdk::Json& keys) {
  if (!keys.contains("num_experts")) return;
  for (IndexEntry& entry : entries) {
    sdk::Shape& shape = entry.shape;
    if (entry.name.ends_with("_exps.weight") && shape.size() == 3 && keys["num_experts"] == shape[2] &&
        shape[0] != shape[2])
      std::ranges::reverse(shape);
  }
}

}  // namespace
}  // namespace apr

sdk::Container Apr::open(const std::string& path) {
  using namespace apr;
  const auto file = sdk::MappedFile::open(path);
  const Header header = read_header(*file);
  std::vector<IndexEntry> entries = read_index(file->content(), header);
  const bool footer = has_footer(file->content(), header, entries);
  const sdk::Json keys = sdk::with_subject("the metadata", [&] {
    sdk::require_at_most("bytes", header.metadata_bytes, kMaxMetadataBytes);
    return sdk::parse_json(file->content().substr(header.metadata_offset, header.metadata_bytes));
  });
  if (!footer && keys.contains(kExactKey))
    fail(Status::kMalformed, "truncated: the checksum at the end is missing");

  resolve_head(entries);
  if (!keys.contains(kExactKey)) resolve_expert_shapes(entries, keys);
  // Only a file from before Q4_K got its present id has it under the old one.
  const bool old_q4_k = keys.contains("model_type") && keys["model_type"] == "transformer_lm_q4k" &&
                        std::ranges::count(entries, 12, &IndexEntry::type_id) == 0;
  std::vector<sdk::Tensor> tensors;
  std::vector<sdk::Tensor> extents;
  for (const IndexEntry& entry : entries) {
    tensors.push_back(read_tensor(entry, file, header.data_offset, old_q4_k));
    extents.push_back(sdk::Tensor::mapped(entry.name, sdk::tensor_type("u8"), {entry.byte_count}, file,
                                          header.data_offset + entry.offset));
  }
  require_unique_names(tensors);
  require_no_overlap(extents);

  sdk::Container container = from_keys(keys, std::move(tensors));
  if (!apply_exact_entry(container)) complete(container);
  return container;
}

bool Apr::check(const std::string& path) {
  using namespace apr;
  constexpr uint64_t kPieceBytes = 1 << 20;
  const auto file = sdk::MappedFile::open(path);
  const Header header = read_header(*file);
  if (!has_footer(file->content(), header, read_index(file->content(), header))) return false;

  uint32_t stated = 0;
  const uint64_t covered = file->size() - sizeof stated;
  file->read(covered, std::as_writable_bytes(std::span(&stated, 1)));
  const auto piece_bytes = [&](uint64_t i) { return std::min(kPieceBytes, covered - i * kPieceBytes); };
  std::vector<uint32_t> checksums(round_up(covered, kPieceBytes) / kPieceBytes);
  sdk::parallel_for(checksums.size(), sdk::available_threads(), [&](uint64_t i) {
    std::string piece(piece_bytes(i), '\0');
    file->read(i * kPieceBytes, std::as_writable_bytes(std::span(piece)));
    checksums[i] = checksum(piece);
  });
  uint32_t whole = 0;
  for (size_t i = 0; i < checksums.size(); ++i)
    whole = combine_checksums(whole, checksums[i], piece_bytes(i));
  if (whole != stated) {
    fail(Status::kCheckFailed, "the file does not match the CRC-32 at its end: it is damaged");
  }
  return true;
}

}  // namespace aprhost::formats
