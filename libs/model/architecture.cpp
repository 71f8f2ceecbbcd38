#include "libs/model/architecture.hpp"

#include <algorithm>
#include <cassert>

#include "aprhost/sdk/error.hpp"
#include "libs/model/families/families.hpp"

namespace aprhost::model {
namespace {

std::vector<std::string_view> names_in(const Architecture& architecture, std::string_view dialect) {
  if (dialect != sdk::kGgufDialect) return architecture.config_types;
  std::vector<std::string_view> names = architecture.other_names;
  names.push_back(architecture.name);
  return names;
}

}  // namespace

SettingKey& Architecture::key(std::string_view gguf) {
  const auto found = std::ranges::find(keys, gguf, &SettingKey::gguf);
  assert(found != keys.end());
  return *found;
}

void Architecture::add_modules(std::initializer_list<ModuleName> more) {
  for (const ModuleName& names : more) {
    std::erase_if(modules, [&](const ModuleName& old) { return old.huggingface == names.huggingface; });
    modules.push_back(names);
  }
}

void Architecture::offset_norms() {
  for (ModuleName& names : modules) {
    if (names.neutral.ends_with("_norm")) names.layout = Layout::kLessOne;
  }
}

std::span<const Architecture> architectures() {
  static const std::vector<Architecture> all = {gemma2(), gemma3(), gemma4(), gpt2(),     llama(),  phi3(),
                                                qwen2(),  qwen3(),  qwen35(), qwen3moe(), smollm3()};
  return all;
}

const Architecture* find_architecture(std::string_view name, std::string_view dialect) {
  for (const Architecture& candidate : architectures()) {
    if (std::ranges::count(names_in(candidate, dialect), name) != 0) return &candidate;
  }
  return nullptr;
}

void refuse_architecture(std::string_view name, std::string_view dialect) {
  std::vector<std::string_view> names;
  for (const Architecture& candidate : architectures()) {
    for (const std::string_view known : names_in(candidate, dialect)) names.push_back(known);
  }
  std::ranges::sort(names);
  sdk::fail(sdk::Status::kCannotLoad, "the architecture '", name,
            "' is not supported; these are: ", sdk::join(names));
}

std::optional<std::string> translate(std::string_view name, std::string_view from, std::string_view to) {
  std::string result(to);
  for (size_t mark = from.find('#'); mark != std::string_view::npos; mark = from.find('#')) {
    if (!name.starts_with(from.substr(0, mark))) return std::nullopt;
    const size_t end = std::min(name.find_first_not_of("0123456789", mark), name.size());
    if (end == mark) return std::nullopt;
    if (const size_t place = result.find('#'); place != std::string::npos)
      result.replace(place, 1, name.substr(mark, end - mark));
    name.remove_prefix(end);
    from.remove_prefix(mark + 1);
  }
  return name == from ? std::optional(result) : std::nullopt;
}

}  // namespace aprhost::model
