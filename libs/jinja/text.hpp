// UTF-8 in which every byte remembers whose text it is.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/tokenizer.hpp"

namespace aprhost::jinja {

using core::Origin;

constexpr size_t kNowhere = std::string_view::npos;

// Borrows from a Text. All positions are in bytes.
class TextView {
 public:
  TextView() = default;
  TextView(std::string_view bytes, const char* origins) : bytes_(bytes), origins_(origins) {}

  std::string_view bytes() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }
  Origin origin(size_t position) const { return static_cast<Origin>(origins_[position]); }
  // The least trusted origin of any byte.
  Origin least_trusted() const;

  TextView between(size_t begin, size_t end) const {
    return {bytes_.substr(begin, end - begin), origins_ + begin};
  }
  TextView from(size_t begin) const { return between(begin, size()); }

 private:
  friend class Text;
  std::string_view bytes_;
  const char* origins_ = nullptr;
};

// Growth counts against the Budget.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, Origin origin = Origin::kTemplate) { append(bytes, origin); }
  explicit Text(TextView text) { append(text); }

  void append(std::string_view bytes, Origin origin = Origin::kTemplate);
  // `text` may be a view of this one.
  void append(TextView text);
  void append_repeated(TextView text, int64_t count);

  // Valid until the next append.
  TextView view() const { return {bytes_, origins_.data()}; }
  size_t size() const { return bytes_.size(); }
  // The ranges that are not the template's: ascending, disjoint and as long as they can be.
  std::vector<core::TextSpan> spans() const;

 private:
  void make_room(size_t byte_count) const;

  std::string bytes_;
  std::string origins_;  // One Origin for each byte.
};

}  // namespace aprhost::jinja
