#include "core/tensor_hashes.hpp"

#include <algorithm>
#include <numeric>

#include "aprhost/sdk/entries.hpp"
#include "aprhost/sdk/error.hpp"

namespace aprhost::core {

std::vector<size_t> order_by_name(std::span<const sdk::Tensor> tensors) {
  std::vector<size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) -> const std::string& { return tensors[i].name(); });
  return order;
}

std::optional<std::vector<std::string>> stored_hashes(const sdk::Container& container) {
  constexpr size_t kDigits = sdk::Hasher::kDigits;
  const sdk::Value* entry = container.metadata.find(kHashesKey);
  if (entry == nullptr) return std::nullopt;
  std::string_view text = entry->text().value_or("");
  // An entry that does not apply still starts with its version.
  if (text.find_first_of("123456789") != 0) sdk::fail(sdk::Status::kCheckFailed, kHashesKey, " is damaged");
  const sdk::Value empty_entry = sdk::make_entry(sdk::fingerprint({.tensors = container.tensors}), "");
  const std::string_view head = empty_entry.text().value_or("");
  if (!text.starts_with(head)) return std::nullopt;
  text.remove_prefix(head.size());
  if (text.size() != container.tensors.size() * kDigits)
    sdk::fail(sdk::Status::kCheckFailed, kHashesKey, " is damaged");

  std::vector<std::string> hashes(container.tensors.size());
  for (const size_t index : order_by_name(container.tensors)) {
    hashes[index] = text.substr(0, kDigits);
    text.remove_prefix(kDigits);
  }
  return hashes;
}

}  // namespace aprhost::core
