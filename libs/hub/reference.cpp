#include "libs/hub/reference.hpp"

#include <algorithm>
#include <cctype>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::hub {
namespace {

constexpr std::string_view kScheme = "hf://";

// Removes and returns the text before the first of `stops`.
std::string take_until(std::string_view& text, std::string_view stops) {
  const std::string_view taken = text.substr(0, text.find_first_of(stops));
  text.remove_prefix(taken.size());
  return std::string(taken);
}

bool take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// The cache joins the two halves of a repository's name with "--".
bool is_word(std::string_view text) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  return is_safe_name(text) && std::ranges::all_of(text, allowed) &&
         text.find("--") == std::string_view::npos;
}

// A slash would end the revision, so it is written %2F, except in the hub's own refs.
std::string take_revision(std::string_view& text) {
  std::string revision;
  for (const std::string_view prefix : {"refs/pr/", "refs/convert/"}) {
    if (take(text, prefix)) revision = prefix;
  }
  revision += take_until(text, "/:");
  for (const std::string_view slash : {"%2F", "%2f"}) {
    for (size_t at = 0; (at = revision.find(slash, at)) != std::string::npos;) revision.replace(at, 3, "/");
  }
  return revision;
}

}  // namespace

bool Reference::is_one(std::string_view text) {
  return sdk::lower_case(text.substr(0, kScheme.size())) == kScheme;
}

Reference Reference::parse(std::string_view text) {
  const auto require = [&](bool holds, std::string_view problem) {
    if (holds) return;
    sdk::fail(sdk::Status::kBadArgument, "'", text, "' ", problem,
              "; the form is hf://ORG/REPO[@REVISION][:TYPE][/FILE]");
  };
  std::string_view rest = text.substr(is_one(text) ? kScheme.size() : 0);
  const std::string owner = take_until(rest, "/");
  take(rest, "/");
  const std::string name = take_until(rest, "/@:");
  require(is_word(owner) && is_word(name), "names no repository");

  Reference reference{.repository = owner + '/' + name};
  const auto take_type = [&] {
    if (!reference.type.empty() || !take(rest, ":")) return;
    reference.type = take_until(rest, "/@");
    require(is_word(reference.type), "has an invalid type");
  };
  take_type();
  if (take(rest, "@")) reference.revision = take_revision(rest);
  take_type();
  require(is_safe_name(reference.revision), "has an invalid revision");
  require(rest.empty() || take(rest, "/"), "has a part twice");
  if (rest.ends_with('/')) rest.remove_suffix(1);
  reference.file = rest;
  require(rest.empty() || is_safe_name(rest), "has an invalid file name");
  require(reference.file.empty() || reference.type.empty(), "names both a type and a file");
  return reference;
}

bool is_safe_name(std::string_view name) {
  if (sdk::printable(name) != name) return false;
  do {
    const std::string part = take_until(name, "/");
    if (part.empty() || part == "." || part == "..") return false;
  } while (take(name, "/"));
  return true;
}

bool is_hex(std::string_view text, size_t digit_count) {
  return text.size() == digit_count && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace aprhost::hub
