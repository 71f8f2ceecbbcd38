#include "libs/jinja/text.hpp"

#include <algorithm>

#include "libs/jinja/budget.hpp"

namespace aprhost::jinja {

static_assert(Origin::kTemplate < Origin::kAssistant && Origin::kAssistant < Origin::kMessage);

Origin TextView::least_trusted() const {
  return empty() ? Origin::kTemplate : static_cast<Origin>(*std::max_element(origins_, origins_ + size()));
}

void Text::make_room(size_t byte_count) const {
  Budget::check_string(size() + byte_count);
  Budget::spend_bytes(2 * byte_count);
}

void Text::append(std::string_view bytes, Origin origin) {
  make_room(bytes.size());
  bytes_ += bytes;
  origins_.append(bytes.size(), static_cast<char>(origin));
}

void Text::append(TextView text) {
  if (text.empty()) return;
  make_room(text.size());
  bytes_ += text.bytes_;
  origins_.append(text.origins_, text.size());
}

void Text::append_repeated(TextView text, int64_t count) {
  if (text.empty() || count <= 0) return;
  size_t byte_count = 0;
  Budget::check_string(__builtin_mul_overflow(text.size(), count, &byte_count) ? SIZE_MAX : byte_count);
  Budget::spend_steps(count / 4);
  for (int64_t i = 0; i < count; ++i) append(text);
}

std::vector<core::TextSpan> Text::spans() const {
  std::vector<core::TextSpan> spans;
  for (size_t begin = 0; begin < size();) {
    const size_t end = std::min(origins_.find_first_not_of(origins_[begin], begin), size());
    const Origin origin = view().origin(begin);
    if (origin != Origin::kTemplate) spans.push_back({begin, end, origin});
    begin = end;
  }
  return spans;
}

}  // namespace aprhost::jinja
