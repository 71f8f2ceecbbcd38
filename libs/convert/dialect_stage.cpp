#include "libs/convert/dialect_stage.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "aprhost/sdk/boundary.hpp"
#include "aprhost/sdk/entries.hpp"
#include "aprhost/sdk/half.hpp"
#include "aprhost/sdk/model_files.hpp"
#include "aprhost/sdk/utf8.hpp"
#include "libs/convert/hashes.hpp"
#include "libs/convert/model_card.hpp"
#include "libs/convert/settings_entry.hpp"
#include "libs/model/dialect.hpp"
#include "libs/model/experts.hpp"
#include "libs/model/layout.hpp"
#include "libs/model/sampling_advice.hpp"
#include "libs/model/views.hpp"
#include "libs/tokenizer/export.hpp"

namespace aprhost::convert {
namespace {

using sdk::concat;
using sdk::Container;
using sdk::fail;
using sdk::Metadata;
using sdk::Status;
using sdk::Tensor;
using sdk::Value;

// Of the distinct buffers that the other dialect has no place for. GPT-2's masks are all the same one.
constexpr uint64_t kMaxBufferBytes = 32 << 20;

// APR's own keys mean the same in either dialect.
bool belongs_to_no_dialect(std::string_view key) { return key.starts_with("apr."); }

std::string fingerprint_of(const Container& container) {
  Container described{.tensors = container.tensors, .assets = container.assets};
  for (const Metadata::Entry& entry : container.metadata) {
    if (!entry.key.starts_with(sdk::kEntryPrefix) && !belongs_to_no_dialect(entry.key)) {
      described.metadata.append(entry.key, entry.value);
    }
  }
  return sdk::fingerprint(described);
}

std::optional<std::string_view> find_payload(const Container& container) {
  const Value* entry = container.metadata.find(kSourceKey);
  return entry != nullptr ? sdk::read_entry(kSourceKey, *entry, fingerprint_of(container)) : std::nullopt;
}

Metadata decode(std::string_view payload) {
  return sdk::with_subject(kSourceKey, [&] { return sdk::decode_payload(payload); });
}

std::string bytes_of(const Tensor& tensor) {
  std::string bytes(tensor.byte_count(), '\0');
  tensor.read(0, tensor.row_count(), reinterpret_cast<std::byte*>(bytes.data()));
  return bytes;
}

bool same_contents(const Tensor& a, const Tensor& b) {
  return &a.type() == &b.type() && bytes_of(a) == bytes_of(b);
}

// An f32 tensor in the 16-bit type that it was widened from, unless a value has changed since.
Tensor narrowed(const Tensor& wide, const sdk::TensorType& type) {
  if (wide.type().name != "f32" || (type.name != "f16" && type.name != "bf16")) return wide;
  const std::vector<float> values = wide.decode();
  std::vector<uint16_t> halves;
  halves.reserve(values.size());
  for (const float value : values)
    halves.push_back(type.name == "f16" ? sdk::float_to_f16(value) : sdk::float_to_bf16(value));
  const auto bytes = std::as_bytes(std::span(halves));
  const Tensor narrow = Tensor::owned(wide.name(), type, wide.shape(), {bytes.begin(), bytes.end()});
  return same_contents(model::widened(narrow), wide) ? narrow : wide;
}

// A neutral weight in the dialect that it came from, where it had `type`.
Tensor as_before(const Tensor& weight, std::string_view dialect, const model::Settings& settings,
                 const sdk::TensorType& type) {
  const Tensor tensor = model::from_neutral(weight, dialect, settings);
  return model::needs_f32(weight) ? narrowed(tensor, type) : tensor;
}

// Keeps the buffer's shape and bytes in `record`, and returns the bytes' key; or nothing, if there is no
// room.
std::optional<std::string> keep_buffer(const Tensor& buffer, Metadata& record, uint64_t& room_bytes) {
  if (buffer.byte_count() > kMaxBufferBytes) return std::nullopt;
  const std::string bytes = bytes_of(buffer);
  buffer.evict(0, buffer.row_count());
  sdk::Hasher hasher;
  hasher.add(bytes);
  std::string key = "bytes:" + hasher.hex();
  if (record.find(key) == nullptr) {
    if (bytes.size() > room_bytes) return std::nullopt;
    room_bytes -= bytes.size();
    record.append(key, Value::of_text(bytes));
  }
  record.append("shape:" + buffer.name(), Value::of_numbers(buffer.shape()));
  return key;
}

// For a vector whose last bits do not survive the other dialect's form, such as a norm to which one is added.
void keep_rounded(const Tensor& vector, Metadata& record, uint64_t& room_bytes,
                  std::vector<std::string>& notes) {
  if (const std::optional<std::string> key = keep_buffer(vector, record, room_bytes)) {
    record.append("exact:" + vector.name(), Value::of_text(*key));
  } else {
    notes.push_back(concat("loses the last bits of '", vector.name(), "', which there is no room to keep"));
  }
}

// All of a container but its weights' values.
Metadata make_record(const Container& source, const model::Network* network,
                     std::vector<std::string>& notes) {
  Metadata record;
  record.append("dialect", Value::of_text(source.dialect));
  for (const Metadata::Entry& entry : source.metadata) {
    if (!belongs_to_no_dialect(entry.key)) record.append("key:" + entry.key, entry.value);
  }
  sdk::add_assets(record, source.assets);
  notes.push_back(concat("keeps the source's ", record.size() - 1, " keys and files in ", kSourceKey));

  std::vector<Value> tensors;  // Each is a name, a type, and the neutral name or the key of the bytes.
  uint64_t room_bytes = kMaxBufferBytes;
  size_t buffer_count = 0;
  for (const Tensor& tensor : source.tensors) {
    std::optional<std::string> origin;
    if (const std::optional<Tensor> weight = model::to_neutral(tensor, source.dialect, network->settings)) {
      origin = weight->name();
      if (tensor.shape().size() == 1 &&
          !same_contents(as_before(*weight, source.dialect, network->settings, tensor.type()), tensor)) {
        keep_rounded(tensor, record, room_bytes, notes);
      }
    } else if ((origin = keep_buffer(tensor, record, room_bytes))) {
      ++buffer_count;
    } else {
      notes.push_back(
          concat("loses '", tensor.name(), "', a buffer that nothing reads and that is too large to keep"));
      continue;
    }
    tensors.push_back(Value::of_texts({tensor.name(), std::string(tensor.type().name), *origin}));
  }
  record.append("tensors", Value::of_arrays(std::move(tensors)));
  if (buffer_count != 0)
    notes.push_back(concat("keeps there too ", buffer_count, " buffers that nothing reads"));
  return record;
}

[[noreturn]] void refuse_record(std::string_view problem) {
  fail(Status::kMalformed, kSourceKey, ' ', problem);
}

Tensor restore_buffer(const Metadata& record, const std::string& name, const sdk::TensorType& type,
                      std::string_view key) {
  const auto shape = record.integers("shape:" + name);
  const auto bytes = record.text(key);
  if (!shape || !bytes) refuse_record(concat("lacks the buffer '", name, "'"));
  Tensor buffer(name, type, {shape->begin(), shape->end()},
                {.data = reinterpret_cast<const std::byte*>(bytes->data()),
                 .owner = std::make_shared<Value>(*record.find(key))});
  if (buffer.byte_count() != bytes->size()) refuse_record(concat("has the wrong size for '", name, "'"));
  return buffer;
}

Tensor restore_weight(const Metadata& record, const std::string& name, const sdk::TensorType& type,
                      const Tensor& weight, std::string_view dialect, const model::Settings& settings) {
  if (const auto key = weight.shape().size() == 1 ? record.text("exact:" + name) : std::nullopt) {
    Tensor kept = restore_buffer(record, name, type, *key);
    const std::optional<Tensor> neutral = model::to_neutral(kept, dialect, settings);
    if (neutral && same_contents(*neutral, weight)) return kept;
  }
  return as_before(weight, dialect, settings, type).renamed(name);
}

// Of each tensor: its name, its type, and its neutral name or the key of its bytes.
std::vector<std::array<std::string, 3>> list_tensors(const Metadata& record) {
  const Value* tensors = record.find("tensors");
  if (tensors == nullptr || !tensors->is_array()) refuse_record("has no list of tensors");
  std::vector<std::array<std::string, 3>> list(tensors->size());
  for (uint64_t i = 0; i < tensors->size(); ++i) {
    const auto fields = (*tensors)[i].texts();
    if (!fields || fields->size() != 3) refuse_record("has a malformed list of tensors");
    std::ranges::transform(*fields, list[i].begin(),
                           [](aprh_str field) { return std::string(sdk::view(field)); });
  }
  return list;
}

// Sets `retyped` if a tensor no longer has the type that the record gives it.
Container restore(const Metadata& record, const model::Network* network, std::string_view dialect,
                  bool& retyped) {
  Container container{.dialect = std::string(dialect), .assets = sdk::assets_in(record)};
  for (const Metadata::Entry& entry : record) {
    if (entry.key.starts_with("key:")) container.metadata.append(entry.key.substr(4), entry.value);
  }
  const auto listed = list_tensors(record);
  const bool fused =
      std::ranges::any_of(listed, [](const auto& fields) { return model::is_fused_experts(fields[2]); });
  const std::vector<Tensor> stored =
      network != nullptr ? model::stored_weights(*network, dialect, fused) : std::vector<Tensor>();
  std::map<std::string_view, const Tensor*> weights;
  for (const Tensor& weight : stored) weights[weight.name()] = &weight;
  for (const auto& [name, type_name, origin] : listed) {
    const sdk::TensorType& type = sdk::tensor_type(type_name);
    if (const auto weight = weights.extract(origin)) {
      Tensor& tensor = container.tensors.emplace_back(
          restore_weight(record, name, type, *weight.mapped(), dialect, network->settings));
      retyped |= &tensor.type() != &type;
      if (dialect == sdk::kGgufDialect && type.name == "f32" && model::needs_f32(tensor))
        tensor = model::widened(tensor);
    } else if (origin.starts_with("bytes:")) {
      container.tensors.push_back(restore_buffer(record, name, type, origin));
    }
  }
  // A stage may have added one, such as an output matrix that is no longer the embedding.
  for (const auto& added : weights)
    container.tensors.push_back(model::from_neutral(*added.second, dialect, network->settings));
  if (retyped) model::state_weight_type(container);
  return container;
}

// What a way back brings up to date by itself.
bool survives_restoring(std::string_view key) {
  return belongs_to_no_dialect(key) || is_card_key(key) || key.starts_with("tokenizer.") ||
         key == "general.file_type" || key == "general.quantization_version";
}

// Of the keys and files that a way back would put an older version of in place.
std::string fingerprint_of_rest(const Container& container) {
  Container rest{.assets = container.assets};
  std::erase_if(rest.assets, [](const sdk::Asset& asset) { return sdk::is_tokenizer_file(asset.name); });
  for (const Metadata::Entry& entry : container.metadata) {
    if (!survives_restoring(entry.key)) rest.metadata.append(entry.key, entry.value);
  }
  return sdk::fingerprint(rest);
}

// Formats other than GGUF store only UTF-8.
bool crosses_dialects(const Metadata::Entry& entry) {
  const std::optional<std::string_view> text = entry.value.text();
  return belongs_to_no_dialect(entry.key) ||
         (is_card_key(entry.key) && text && sdk::valid_utf8_bytes(*text) == text->size());
}

}  // namespace

void widen_vectors(Container& container, std::vector<std::string>& notes) {
  size_t count = 0;
  for (Tensor& tensor : container.tensors) {
    if (!model::needs_f32(tensor) || tensor.type().name == "f32") continue;
    tensor = model::widened(tensor);
    ++count;
  }
  if (count != 0) notes.push_back(concat("widens ", count, " vectors to f32, as llama.cpp needs them"));
}

Draft::Draft(Container container, bool reversible)
    : container_(std::move(container)), reversible_(reversible) {
  if (const auto payload = reversible ? find_payload(container_) : std::nullopt) source_payload_ = *payload;
  for (const std::string_view key :
       {kSourceKey, kHashesKey, kSettingsKey, tokenizer::kTokenizerEntry, tokenizer::kProbesEntry}) {
    container_.metadata.erase(key);
  }
}

void Draft::replace(Container changed, std::vector<std::string>& notes) {
  if (source_payload_ && fingerprint_of_rest(changed) != fingerprint_of_rest(container_)) {
    source_payload_.reset();
    notes.emplace_back("changes keys or files, and so loses the way back to the other dialect's");
  }
  container_ = std::move(changed);
}

std::vector<std::string> Draft::change_dialect(std::string_view dialect, const AddTokenizer& add_tokenizer) {
  if (dialect != sdk::kGgufDialect && dialect != sdk::kHuggingFaceDialect) {
    fail(Status::kCannotLoad, "unknown dialect '", dialect, "'");
  }
  std::optional<model::Network> loaded;
  std::vector<std::string> notes;
  if (!container_.tensors.empty()) {
    loaded = model::Network::read(container_);
    notes = model::describe_layout_change(loaded->weights, loaded->settings);
    notes.insert(notes.begin(), concat("renames ", loaded->weights.size(), " tensors"));
  }
  const model::Network* network = loaded ? &*loaded : nullptr;

  Container changed{.dialect = std::string(dialect)};
  if (const Metadata record = source_payload_ ? decode(*source_payload_) : Metadata();
      record.text("dialect") == dialect) {
    bool retyped = false;
    changed = restore(record, network, dialect, retyped);
    notes.push_back(concat("restores the original keys, files, names and types from ", kSourceKey));
    source_payload_.reset();
    // The keys that describe the new types, such as the name of a mix, exist only on this side.
    if (retyped && reversible_)
      source_payload_ = sdk::encode_payload(make_record(container_, network, notes));
  } else {
    if (network != nullptr) changed = model::to_dialect(*network, dialect);
    if (dialect == sdk::kGgufDialect) {
      widen_vectors(changed, notes);
      // llama.cpp needs this key even to read a vocabulary.
      const std::string architecture = model::architecture_name(container_);
      if (!architecture.empty()) changed.metadata.set("general.architecture", Value::of_text(architecture));
    }
    model::SamplingAdvice::read(container_, &notes).write(changed);
    add_tokenizer(changed, notes);
    source_payload_.reset();
    if (network != nullptr && !network->left_out.empty()) {
      // The source's keys would promise those parts, so they cannot come back either.
      notes.push_back(concat("keeps only the text model, and so loses the way back; left out: ",
                             sdk::join(network->left_out)));
    } else if (reversible_) {
      source_payload_ = sdk::encode_payload(make_record(container_, network, notes));
    }
  }
  for (const Metadata::Entry& entry : container_.metadata) {
    if (crosses_dialects(entry)) changed.metadata.set(entry.key, entry.value);
  }
  container_ = std::move(changed);
  return notes;
}

Container Draft::seal() const {
  Container sealed = container_;
  if (source_payload_)
    sealed.metadata.set(std::string(kSourceKey), sdk::make_entry(fingerprint_of(sealed), *source_payload_));
  return sealed;
}

bool check_source_entry(const Container& container) {
  const std::optional<std::string_view> payload = find_payload(container);
  if (payload) decode(*payload);
  return payload.has_value();
}

}  // namespace aprhost::convert
