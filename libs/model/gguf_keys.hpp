// The GGUF keys of one architecture, by what follows "ARCHITECTURE.". Private to this library.
#pragma once

#include <set>

#include "aprhost/sdk/metadata.hpp"
#include "libs/model/architecture.hpp"

namespace aprhost::model {

// Borrows the metadata.
class GgufReader {
 public:
  explicit GgufReader(const sdk::Metadata& metadata);

  std::string full_name(std::string_view key) const;
  bool has(std::string_view key) const { return metadata_.find(full_name(key)) != nullptr; }
  // The entries that nothing has asked for so far.
  std::vector<sdk::Metadata::Entry> unread() const;

  // Each is empty if the key is absent, and throws kMalformed if its value is of another kind.
  // Of a list by layer, `size` gives the first.
  std::optional<uint32_t> size(std::string_view key, uint32_t least = 1);
  std::optional<double> number(std::string_view key);
  std::optional<bool> flag(std::string_view key);
  std::optional<std::string_view> text(std::string_view key);
  // Integers or flags by layer; empty unless the key holds a list.
  std::vector<int64_t> list(std::string_view key);
  uint32_t required_size(std::string_view key);

  // Each throws kCannotLoad, with the key and its value; `expect` only if it has another.
  void expect(std::string_view key, double implemented);
  [[noreturn]] void refuse(std::string_view key, double value) const;

 private:
  const std::string& note(std::string_view key) { return *read_.insert(full_name(key)).first; }

  const sdk::Metadata& metadata_;
  std::string prefix_;
  std::set<std::string> read_;
};

// Borrows the metadata.
class GgufWriter {
 public:
  GgufWriter(sdk::Metadata& metadata, const Architecture& architecture)
      : metadata_(metadata), architecture_(architecture) {}

  void set_value(std::string_view key, sdk::Value value);
  template <class Number>
  void set(std::string_view key, Number number) {
    set_value(key, sdk::Value::of(number));
  }
  // For a key that llama.cpp does not read in this architecture.
  template <class Number>
  void set_unread(std::string_view key, Number number) {
    set(key, number);
    note_unread(key);
  }
  // A flag for each layer: whether it is other than full.
  void set_layers(std::string_view key, const std::vector<LayerKind>& layers);
  void note_unread(std::string_view key);

  const std::vector<std::string>& notes() const { return notes_; }

 private:
  sdk::Metadata& metadata_;
  const Architecture& architecture_;
  std::vector<std::string> notes_;
};

}  // namespace aprhost::model
