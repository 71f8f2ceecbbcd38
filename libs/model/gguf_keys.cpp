#include "libs/model/gguf_keys.hpp"

#include "aprhost/sdk/error.hpp"
#include "libs/model/keys.hpp"

namespace aprhost::model {

GgufReader::GgufReader(const sdk::Metadata& metadata)
    : metadata_(metadata), prefix_(sdk::concat(metadata.text("general.architecture").value_or(""), '.')) {}

std::string GgufReader::full_name(std::string_view key) const { return sdk::concat(prefix_, key); }

std::vector<sdk::Metadata::Entry> GgufReader::unread() const {
  std::vector<sdk::Metadata::Entry> entries;
  for (const sdk::Metadata::Entry& entry : metadata_) {
    if (entry.key.starts_with(prefix_) && !read_.contains(entry.key))
      entries.push_back({entry.key.substr(prefix_.size()), entry.value});
  }
  return entries;
}

std::optional<uint32_t> GgufReader::size(std::string_view key, uint32_t least) {
  const std::vector<int64_t> by_layer = list(key);
  const std::optional<int64_t> value = by_layer.empty() ? metadata_.integer(note(key)) : by_layer.front();
  return value ? std::optional(checked_size(full_name(key), *value, least)) : std::nullopt;
}

std::optional<double> GgufReader::number(std::string_view key) { return metadata_.number(note(key)); }
std::optional<bool> GgufReader::flag(std::string_view key) { return metadata_.flag(note(key)); }
std::optional<std::string_view> GgufReader::text(std::string_view key) { return metadata_.text(note(key)); }

std::vector<int64_t> GgufReader::list(std::string_view key) {
  const sdk::Value* value = metadata_.find(note(key));
  if (value == nullptr || !value->is_array()) return {};
  if (value->abi().element_type != APRH_VALUE_BOOL)
    return metadata_.integers(note(key)).value_or(std::vector<int64_t>());
  std::vector<int64_t> flags(value->size());
  for (size_t i = 0; i < flags.size(); ++i) flags[i] = (*value)[i].flag() == true ? 1 : 0;
  return flags;
}

uint32_t GgufReader::required_size(std::string_view key) {
  const std::optional<uint32_t> value = size(key);
  if (!value) refuse_missing(full_name(key));
  return *value;
}

void GgufReader::expect(std::string_view key, double implemented) {
  if (const double value = number(key).value_or(implemented); value != implemented) refuse(key, value);
}

void GgufReader::refuse(std::string_view key, double value) const {
  sdk::fail(sdk::Status::kCannotLoad, full_name(key), " = ", value, " is not supported");
}

void GgufWriter::set_value(std::string_view key, sdk::Value value) {
  metadata_.set(sdk::concat(architecture_.name, '.', key), std::move(value));
}

void GgufWriter::set_layers(std::string_view key, const std::vector<LayerKind>& layers) {
  const auto flags = std::make_shared<std::vector<uint8_t>>();
  for (const LayerKind kind : layers) flags->push_back(kind != LayerKind::kFull ? 1 : 0);
  set_value(key, sdk::Value({APRH_VALUE_ARRAY, APRH_VALUE_BOOL, flags->size(), flags->data()}, flags));
}

void GgufWriter::note_unread(std::string_view key) {
  notes_.push_back(
      sdk::concat("llama.cpp will not read ", architecture_.name, '.', key, ", so its answers can differ"));
}

}  // namespace aprhost::model
