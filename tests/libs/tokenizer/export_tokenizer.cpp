// export_tokenizer MODEL DIALECT ROWS prints the model's tokenizer in that dialect, as JSON for
// test_export.py. It fails if the result does not load as the same tokenizer.
#include <cstdio>

#include "aprhost/sdk/json.hpp"
#include "libs/tokenizer/export.hpp"
#include "tests/support/support.hpp"

namespace aprhost {
namespace {

sdk::Json to_json(const sdk::Value& value) {
  if (const auto text = value.text()) return *text;
  if (const auto flag = value.flag()) return *flag;
  if (const auto integer = value.integer()) return *integer;
  if (const auto number = value.number()) return *number;
  sdk::Json items = sdk::Json::array();
  for (uint64_t i = 0; i < value.size(); ++i) items.push_back(to_json(value[i]));
  return items;
}

sdk::Json export_tokenizer(const std::string& path, const std::string& dialect, uint64_t rows) {
  const auto load = [](const core::ModelFile& file) {
    return tokenizer::Vocabulary::load(test::registry(), file, {}, {});
  };
  const tokenizer::Vocabulary source = load(core::ModelFile::open(test::registry(), path));
  core::ModelFile target{.path = "target", .container = {.dialect = dialect}};
  sdk::Json result;
  result["notes"] = tokenizer::write_native(*source.definition, target.container, rows);
  tokenizer::write_entries(source, target.container);
  if (const auto difference = first_difference(*source.definition, *load(target).definition)) {
    sdk::fail(sdk::Status::kCheckFailed, *difference);
  }
  for (const auto& entry : target.container.metadata) result["metadata"][entry.key] = to_json(entry.value);
  for (const sdk::Asset& asset : target.container.assets) result["assets"][asset.name] = asset.content;
  return result;
}

}  // namespace
}  // namespace aprhost

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  try {
    std::puts(aprhost::export_tokenizer(argv[1], argv[2], std::stoull(argv[3])).dump().c_str());
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
