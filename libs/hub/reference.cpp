#include "libs/hub/reference.hpp"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/hub/settings.hpp"
#include "libs/hub/url.hpp"

namespace aprhost::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHubHosts[] = {"huggingface.co", "www.huggingface.co", "hf.co", "www.hf.co"};
// What the hub holds besides models. No owner has one of these names.
constexpr std::string_view kOtherKinds[] = {"datasets", "spaces", "kernels", "buckets"};
// On a web page's address, a revision and a file follow these.
constexpr std::string_view kFileRoutes[] = {"blob/", "resolve/", "tree/", "raw/", "blame/"};
constexpr std::string_view kFileEndings[] = {".gguf", ".safetensors", ".apr", ".json", ".bin", ".model"};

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

// The same in any letter case. `prefix` is in lower case.
bool take_folded(std::string_view& text, std::string_view prefix) {
  return sdk::lower_case(text.substr(0, prefix.size())) == prefix &&
         take(text, text.substr(0, prefix.size()));
}

// With the USER:PASSWORD@ that may follow it, as in an address for `git clone`.
bool take_web_scheme(std::string_view& text) {
  if (!take_folded(text, "https://") && !take_folded(text, "http://")) return false;
  text.remove_prefix(text.substr(0, text.find('/')).rfind('@') + 1);
  return true;
}

// The hub's own host, or the mirror's with its path.
bool take_host(std::string_view& text) {
  const std::string endpoint = sdk::lower_case(endpoint_from_environment());
  std::string_view mirror = endpoint;
  const auto take_one = [&](std::string_view host) { return take_folded(text, sdk::concat(host, '/')); };
  return std::ranges::any_of(kHubHosts, take_one) || (take_web_scheme(mirror) && take_one(mirror));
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
  return revision + take_until(text, "/:");
}

// What follows the host of a web address, as what follows hf://.
std::string from_web_path(std::string_view text) {
  const std::string path = take_until(text, "?#");
  std::string_view rest = path;
  take(rest, "models/");
  std::string name = take_until(rest, "/");
  if (take(rest, "/")) name += '/' + take_until(rest, "/");
  if (name.ends_with(".git")) name.resize(name.size() - 4);
  take(rest, "/");
  if (std::ranges::any_of(kFileRoutes, [&](std::string_view route) { return take(rest, route); }) &&
      !rest.empty()) {
    name += '@' + url_encode(url_decode(take_revision(rest)));
    take(rest, "/");
  }
  // A repository's page shows one of its GGUF files in this way.
  constexpr std::string_view kShown = "show_file_info=";
  if (const size_t at = text.find(kShown); at != std::string_view::npos) {
    text.remove_prefix(at + kShown.size());
    return name + '/' + url_decode(take_until(text, "&#"));
  }
  return rest.empty() ? name : name + '/' + url_decode(rest);
}

// Also a link that leads nowhere, and a path that may not be looked at.
bool is_present(std::string_view path) {
  std::error_code ignored;
  return fs::symlink_status(path, ignored).type() != fs::file_type::not_found;
}

// ORG/REPO and what may follow, unless it looks more like a mistyped path.
bool is_bare_reference(std::string_view text) {
  std::string_view rest = text;
  const std::string owner = take_until(rest, "/");
  if (!take(rest, "/") || !is_word(owner) || owner.starts_with('.') || owner == "models" ||
      std::ranges::count(kOtherKinds, owner) != 0) {
    return false;
  }
  const std::string name = take_until(rest, "/@:");
  const std::string ending = sdk::lower_case(fs::path(name).extension().string());
  if (!is_word(name) || std::ranges::count(kFileEndings, ending) != 0 || text.ends_with('/')) return false;
  if (rest.starts_with(':')) return !is_present(owner + '/' + name);
  return rest.starts_with('@') || !is_present(owner);
}

}  // namespace

bool has_scheme(std::string_view text) { return take_folded(text, "hf://") || take_web_scheme(text); }

std::string without_secrets(std::string_view text) {
  std::string_view rest = text;
  take_folded(rest, "hf://");
  const size_t scheme_end = take_web_scheme(rest) ? text.find("://") + 3 : text.size() - rest.size();
  return sdk::concat(text.substr(0, scheme_end), take_until(rest, "?"));
}

bool Reference::is_one(std::string_view text) {
  if (has_scheme(text)) return true;
  std::string_view rest = text;
  return !is_present(text) && (take_host(rest) || is_bare_reference(text));
}

Reference Reference::parse(std::string_view text) {
  const auto require = [&](bool holds, std::string_view problem) {
    if (holds) return;
    sdk::fail(sdk::Status::kBadArgument, "'", without_secrets(text), "' ", problem,
              "; the form is hf://ORG/REPO[@REVISION][:TYPE][/FILE]");
  };
  std::string_view rest = text;
  take_folded(rest, "hf://");
  const bool web_scheme = take_web_scheme(rest);
  const bool web = take_host(rest);
  require(web || !web_scheme, "is not on the hub, nor on the mirror that HF_ENDPOINT names");
  if (!web) take(rest, "models/");
  const std::string plain = web ? from_web_path(rest) : std::string(rest);
  rest = plain;

  const std::string owner = take_until(rest, "/");
  take(rest, "/");
  const std::string name = take_until(rest, "/@:");
  require(std::ranges::count(kOtherKinds, owner) == 0, "is not a model, but one of the hub's " + owner);
  require(is_word(owner) && is_word(name), "names no repository");

  Reference reference{.repository = owner + '/' + name};
  const auto take_type = [&] {
    if (!reference.type.empty() || !take(rest, ":")) return;
    reference.type = take_until(rest, "/@");
    require(is_word(reference.type), "has an invalid type");
  };
  take_type();
  if (take(rest, "@")) reference.revision = url_decode(take_revision(rest));
  take_type();
  if (reference.type == "latest") reference.type.clear();  // Ollama's word for the default.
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
