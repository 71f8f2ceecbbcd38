#include "plugins/formats/apr/exact.hpp"

#include <algorithm>
#include <unordered_map>

#include "aprhost/sdk/boundary.hpp"
#include "aprhost/sdk/entries.hpp"

namespace aprhost::formats::apr {
namespace {

using sdk::Metadata;
using sdk::Value;

// Another tool may add or change these, such as a licence, and the entry still applies.
bool is_free(std::string_view key) {
  return key.starts_with("apr.") || key.starts_with(sdk::kEntryPrefix) ||
         (key.starts_with("general.") && key != "general.architecture");
}

std::string fingerprint_of(const sdk::Container& native) {
  sdk::Container described{.tensors = native.tensors, .assets = native.assets};
  for (const Metadata::Entry& entry : native.metadata) {
    if (!is_free(entry.key)) described.metadata.append(entry.key, entry.value);
  }
  return sdk::fingerprint(described);
}

bool same_assets(const sdk::Container& a, const sdk::Container& b) {
  return std::ranges::equal(a.assets, b.assets, [](const sdk::Asset& x, const sdk::Asset& y) {
    return x.name == y.name && x.content == y.content;
  });
}

std::span<const aprh_str> list(const Metadata& content, const char* key) {
  return content.texts(key).value_or(std::span<const aprh_str>());
}

}  // namespace

std::optional<Value> make_exact_entry(const sdk::Container& container, const sdk::Container& native) {
  Metadata content;
  std::vector<std::string> order;
  for (const Metadata::Entry& entry : container.metadata) {
    order.push_back(entry.key);
    // An aprhost.* string is a key of the file, with whatever digits it has in the end.
    if (entry.key.starts_with(sdk::kEntryPrefix) && entry.value.text()) continue;
    const Value* read_back = native.metadata.find(entry.key);
    if (read_back == nullptr || *read_back != entry.value) content.append("key:" + entry.key, entry.value);
  }
  std::vector<std::string> added;
  for (const Metadata::Entry& entry : native.metadata) {
    if (container.metadata.find(entry.key) == nullptr) added.push_back(entry.key);
  }
  const bool same_order = std::ranges::equal(order, native.metadata, {}, {}, &Metadata::Entry::key);
  if (content.size() == 0 && same_order && container.dialect == native.dialect &&
      same_assets(container, native)) {
    return std::nullopt;
  }
  content.append("dialect", Value::of_text(container.dialect));
  content.append("order", Value::of_texts(std::move(order)));
  content.append("added", Value::of_texts(std::move(added)));
  sdk::add_assets(content, container.assets);
  return sdk::make_entry(fingerprint_of(native), sdk::encode_payload(content));
}

bool apply_exact_entry(sdk::Container& native) {
  const Value* found = native.metadata.find(kExactKey);
  if (found == nullptr) return false;
  const Value entry = *found;
  native.metadata.erase(kExactKey);
  const std::optional<std::string_view> payload = sdk::read_entry(kExactKey, entry, fingerprint_of(native));
  if (!payload) return false;
  const Metadata content = sdk::with_subject(kExactKey, [&] { return sdk::decode_payload(*payload); });

  std::unordered_map<std::string_view, const Value*> values;
  for (const Metadata::Entry& own : native.metadata) values[own.key] = &own.value;
  for (const Metadata::Entry& kept : content) {
    if (kept.key.starts_with("key:")) values[std::string_view(kept.key).substr(4)] = &kept.value;
  }
  Metadata metadata;
  const auto move_over = [&](std::string_view key) {
    if (const auto value = values.extract(key)) metadata.append(std::string(key), *value.mapped());
  };
  for (const aprh_str key : list(content, "order")) move_over(sdk::view(key));
  for (const aprh_str key : list(content, "added")) values.erase(sdk::view(key));
  for (const Metadata::Entry& own : native.metadata) move_over(own.key);

  native.dialect = content.text("dialect").value_or(native.dialect);
  native.metadata = std::move(metadata);
  native.assets = sdk::assets_in(content);
  return true;
}

}  // namespace aprhost::formats::apr
