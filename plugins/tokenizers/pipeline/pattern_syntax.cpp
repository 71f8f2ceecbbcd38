#include "plugins/tokenizers/pipeline/pattern_syntax.hpp"

#include <cstdio>

#include "aprhost/sdk/error.hpp"
#include "plugins/tokenizers/pipeline/unicode.hpp"

namespace aprhost::tokenizers {
namespace {

using sdk::concat;

class Translator {
 public:
  Translator(std::string_view pattern, bool recent) : rest_(pattern), recent_(recent) {}

  std::string run() {
    while (!rest_.empty()) {
      if (take("\\")) {
        escape();
      } else if (depth_ == 0) {
        outside_class();
      } else {
        inside_class();
      }
    }
    return out_;
  }

 private:
  [[noreturn]] static void refuse(std::string_view what) {
    sdk::fail(sdk::Status::kCannotLoad, what, " is not supported");
  }

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  std::string_view take_bytes(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void outside_class() {
    if (rest_.starts_with("}+"))
      refuse("'+' after a counted repeat, which libraries read in different ways,");
    if (rest_.starts_with("(?m") || rest_.starts_with("(?x")) refuse("the option (?m) or (?x)");
    if (take("{,")) {
      out_ += "{0,";
    } else if (take("[")) {
      depth_ = 1;
      out_ += take("^") ? "[^" : "[";
      if (take("]")) out_ += "\\]";
    } else {
      out_ += take_bytes(1);
    }
  }

  // A class inside a class adds its members to it.
  void inside_class() {
    if (rest_.starts_with("&&")) refuse("the intersection of classes");
    if (rest_.starts_with("[^") || rest_.starts_with("[:")) refuse("a negated or named class inside a class");
    if (take("[")) {
      ++depth_;
    } else if (take("]")) {
      if (--depth_ == 0) out_ += ']';
    } else {
      out_ += take_bytes(1);
    }
  }

  void escape() {
    const std::string_view letter = take_bytes(1);
    if (letter == "s" || letter == "S") {
      out_ += letter == "s" ? "\\p{White_Space}" : "\\P{White_Space}";  // PCRE2's \s also takes U+180E.
    } else if (letter == "d" || letter == "D") {
      property("Nd", letter == "D");
    } else if (letter == "w" || letter == "W") {
      members(concat("\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}", recent("L"), recent("M"), recent("Nd")),
              letter == "W");
    } else if ((letter == "p" || letter == "P") && take("{")) {
      const bool negated = take("^") != (letter == "P");
      property(take_bytes(rest_.find('}')), negated);
      take("}");
    } else if (letter == "u") {
      out_ += concat("\\x{", take_bytes(4), '}');
    } else if (letter == "x" && rest_.starts_with("{")) {
      out_ += concat("\\x", take_bytes(rest_.find('}') + 1));
    } else if (letter == "h" || letter == "H") {
      members("0-9A-Fa-f", letter == "H");
    } else {
      out_ += letter == "v" ? "\\x0B" : concat('\\', letter);
    }
  }

  void property(std::string_view name, bool negated) {
    // A bare script name would also take the script's extensions.
    const std::string spelled = concat(name.size() > 2 ? "{sc:" : "{", name, '}');
    if (negated && depth_ != 0) {
      out_ += concat("\\P", spelled);
    } else {
      members(concat("\\p", spelled, recent(name)), negated);
    }
  }

  void members(std::string_view list, bool negated) {
    if (negated && depth_ != 0) refuse("\\W or \\H inside a class");
    out_ += depth_ != 0 ? std::string(list) : concat(negated ? "[^" : "[", list, ']');
  }

  std::string recent(std::string_view category) const {
    std::string list;
    for (const RecentRange& range : recent_ranges()) {
      if (!recent_ || !range.category.starts_with(category)) continue;
      char text[32];
      std::snprintf(text, sizeof text, "\\x{%X}-\\x{%X}", range.codes.first, range.codes.last);
      list += text;
    }
    return list;
  }

  std::string_view rest_;
  bool recent_;
  int depth_ = 0;  // Of character classes.
  std::string out_;
};

}  // namespace

std::string to_pcre2_syntax(std::string_view pattern, bool recent) {
  return Translator(pattern, recent).run();
}

}  // namespace aprhost::tokenizers
