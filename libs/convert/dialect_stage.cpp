#include "libs/convert/dialect_stage.hpp"

#include <cstring>
#include <map>

#include "aprhost/sdk/boundary.hpp"
#include "aprhost/sdk/entries.hpp"
#include "aprhost/sdk/half.hpp"
#include "libs/convert/hashes.hpp"
#include "libs/model/dialect.hpp"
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

// Keeps the buffer's bytes in `record`, and returns their key; or nothing, if there is no room.
std::optional<std::string> keep_buffer(const Tensor& buffer, Metadata& record, uint64_t& room_bytes) {
  if (buffer.byte_count() > kMaxBufferBytes) return std::nullopt;
  std::string bytes(buffer.byte_count(), '\0');
  buffer.read(0, buffer.row_count(), reinterpret_cast<std::byte*>(bytes.data()));
  buffer.evict(0, buffer.row_count());
  sdk::Hasher hasher;
  hasher.add(bytes);
  std::string key = "bytes:" + hasher.hex();
  if (record.find(key) == nullptr) {
    if (bytes.size() > room_bytes) return std::nullopt;
    room_bytes -= bytes.size();
    record.append(key, Value::of_text(bytes));
  }
  return key;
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
    } else if ((origin = keep_buffer(tensor, record, room_bytes))) {
      record.append("shape:" + tensor.name(), Value::of_numbers(tensor.shape()));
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

// An f32 vector in the 16-bit type that it was widened from, unless a value has changed since.
Tensor narrowed(const Tensor& vector, const sdk::TensorType& type) {
  if (vector.shape().size() != 1 || vector.type().name != "f32" ||
      (type.name != "f16" && type.name != "bf16")) {
    return vector;
  }
  const std::vector<float> values = vector.decode();
  std::vector<uint16_t> halves;
  halves.reserve(values.size());
  for (const float value : values)
    halves.push_back(type.name == "f16" ? sdk::float_to_f16(value) : sdk::float_to_bf16(value));
  const auto bytes = std::as_bytes(std::span(halves));
  const Tensor narrow = Tensor::owned(vector.name(), type, vector.shape(), {bytes.begin(), bytes.end()});
  return std::memcmp(narrow.decode().data(), values.data(), vector.byte_count()) == 0 ? narrow : vector;
}

// Sets `retyped` if a tensor no longer has the type that the record gives it.
Container restore(const Metadata& record, const model::Network* network, std::string_view dialect,
                  bool& retyped) {
  Container container{.dialect = std::string(dialect), .assets = sdk::assets_in(record)};
  for (const Metadata::Entry& entry : record) {
    if (entry.key.starts_with("key:")) container.metadata.append(entry.key.substr(4), entry.value);
  }
  std::map<std::string_view, const Tensor*> weights;
  if (network != nullptr) {
    for (const Tensor& weight : network->weights) weights[weight.name()] = &weight;
  }
  const Value* tensors = record.find("tensors");
  if (tensors == nullptr || !tensors->is_array()) refuse_record("has no list of tensors");
  for (uint64_t i = 0; i < tensors->size(); ++i) {
    const auto fields = (*tensors)[i].texts();
    if (!fields || fields->size() != 3) refuse_record("has a malformed list of tensors");
    const std::string name(sdk::view((*fields)[0]));
    const sdk::TensorType& type = sdk::tensor_type(sdk::view((*fields)[1]));
    const std::string_view origin = sdk::view((*fields)[2]);
    if (const auto weight = weights.extract(origin)) {
      container.tensors.push_back(
          narrowed(model::from_neutral(*weight.mapped(), dialect, network->settings), type).renamed(name));
      retyped |= &container.tensors.back().type() != &type;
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

// llama.cpp has no kernels for norms and biases in any other type.
void widen_vectors(Container& container, std::vector<std::string>& notes) {
  size_t count = 0;
  for (Tensor& tensor : container.tensors) {
    if (tensor.shape().size() != 1 || tensor.type().name == "f32") continue;
    tensor = model::widened(tensor);
    ++count;
  }
  if (count != 0) notes.push_back(concat("widens ", count, " vectors to f32, and records their type"));
}

}  // namespace

Draft::Draft(Container container, bool reversible)
    : container_(std::move(container)), reversible_(reversible) {
  if (const auto payload = reversible ? find_payload(container_) : std::nullopt) source_payload_ = *payload;
  for (const std::string_view key :
       {kSourceKey, kHashesKey, tokenizer::kTokenizerEntry, tokenizer::kProbesEntry}) {
    container_.metadata.erase(key);
  }
}

std::vector<std::string> Draft::change_dialect(std::string_view dialect, const AddTokenizer& add_tokenizer) {
  if (dialect != sdk::kGgufDialect && dialect != sdk::kHuggingFaceDialect) {
    fail(Status::kCannotLoad, "unknown dialect '", dialect, "'");
  }
  std::optional<model::Network> loaded;
  std::vector<std::string> notes;
  if (!container_.tensors.empty()) {
    loaded = model::Network::read(container_);
    notes = model::describe_layout_change(*loaded);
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
    add_tokenizer(changed, notes);
    if (reversible_) source_payload_ = sdk::encode_payload(make_record(container_, network, notes));
  }
  for (const Metadata::Entry& entry : container_.metadata) {
    if (belongs_to_no_dialect(entry.key)) changed.metadata.set(entry.key, entry.value);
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
