#include "libs/convert/compare.hpp"

#include <cstring>
#include <map>

#include "aprhost/sdk/error.hpp"

namespace aprhost::convert {
namespace {

using sdk::concat;
using sdk::Tensor;

std::map<std::string_view, const Tensor*> by_name(const sdk::Container& container) {
  std::map<std::string_view, const Tensor*> tensors;
  for (const Tensor& tensor : container.tensors) tensors[tensor.name()] = &tensor;
  return tensors;
}

std::string describe(const Tensor& tensor) {
  return concat(tensor.type().name, ' ', sdk::to_string(tensor.shape()));
}

bool same_bytes(const Tensor& a, const Tensor& b) {
  bool same = true;
  std::vector<std::byte> scratch_a;
  std::vector<std::byte> scratch_b;
  for_each_piece(a, [&](uint64_t first, uint64_t count) {
    same = same && std::memcmp(a.rows(first, count, scratch_a), b.rows(first, count, scratch_b),
                               count * a.row_bytes()) == 0;
    b.evict(first, count);
  });
  return same;
}

}  // namespace

std::vector<std::string> compare_metadata(const sdk::Container& expected, const sdk::Container& actual) {
  std::vector<std::string> lines;
  if (expected.dialect != actual.dialect)
    lines.push_back(concat("the dialect is ", actual.dialect, ", not ", expected.dialect));
  for (const sdk::Metadata::Entry& entry : expected.metadata) {
    const sdk::Value* value = actual.metadata.find(entry.key);
    if (value == nullptr || *value != entry.value) {
      lines.push_back(concat("metadata key '", entry.key, value == nullptr ? "' is missing" : "' differs"));
    }
  }
  for (const sdk::Asset& asset : expected.assets) {
    const sdk::Asset* other = actual.find_asset(asset.name);
    if (other == nullptr || other->content != asset.content) {
      lines.push_back(concat(asset.name, other == nullptr ? " is missing" : " differs"));
    }
  }
  return lines;
}

std::vector<std::string> compare_tensor_tables(const sdk::Container& expected, const sdk::Container& actual) {
  std::vector<std::string> lines;
  auto others = by_name(actual);
  for (const Tensor& tensor : expected.tensors) {
    const auto other = others.extract(tensor.name());
    if (!other) {
      lines.push_back(concat("tensor '", tensor.name(), "' is missing"));
    } else if (describe(*other.mapped()) != describe(tensor)) {
      lines.push_back(
          concat("tensor '", tensor.name(), "' is ", describe(*other.mapped()), ", not ", describe(tensor)));
    }
  }
  for (const auto& extra : others) lines.push_back(concat("tensor '", extra.first, "' was added"));
  return lines;
}

std::vector<std::string> compare_tensor_bytes(const sdk::Container& expected, const sdk::Container& actual,
                                              const Progress& progress) {
  const auto others = by_name(actual);
  std::vector<std::string> lines(expected.tensors.size());
  for_each_tensor(expected.tensors, "comparing", progress, [&](size_t i) {
    const Tensor& tensor = expected.tensors[i];
    const auto other = others.find(tensor.name());
    if (other != others.end() && describe(*other->second) == describe(tensor) &&
        !same_bytes(tensor, *other->second)) {
      lines[i] = concat("the bytes of tensor '", tensor.name(), "' differ");
    }
  });
  std::erase(lines, "");
  return lines;
}

}  // namespace aprhost::convert
