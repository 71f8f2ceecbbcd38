// masking_benchmark MODEL prints what constraining a reply costs with the model's vocabulary, for
// docs/structured-output.md. Every reply starts with a new constraint, as a request does.
#include <algorithm>
#include <cstdio>
#include <ctime>
#include <functional>

#include "aprhost/sdk/json.hpp"
#include "core/registry.hpp"
#include "libs/chat/assistant.hpp"

namespace aprhost {
namespace {

struct Case {
  const char* name;
  std::string schema;
  std::string reply;
};

constexpr const char* kRecord =
    R"({"name": "Zoë Müller", "born": "1987-04-12", "height": 1.72, "tags": ["chess",
 "hiking"], "address": {"street": "12 Rue de la Paix", "city": "Paris"}, "note": "She said \"yes\" at once."})";
constexpr const char* kProse =
    R"("The committee met on Tuesday to discuss the plans for the new library. After a long debate about the )"
    R"(cost of the roof, it agreed to ask three builders for offers and to meet again in the spring.")";

std::vector<Case> small_cases() {
  return {
      {"any object", R"({"type": "object"})", kRecord},
      {"record",
       R"({"type": "object", "required": ["name", "born"], "properties": {"name": {"type": "string", "maxLength": 40},
     "born": {"type": "string", "format": "date"}, "height": {"type": "number", "minimum": 0, "maximum": 3},
     "tags": {"type": "array", "items": {"enum": ["chess", "hiking", "music"]}, "maxItems": 5},
     "address": {"type": "object", "additionalProperties": {"type": "string"}}, "note": {"type": "string"}}})",
       kRecord},
      {"string", R"({"type": "string"})", kProse},
      {"string with maxLength", R"({"type": "string", "maxLength": 500})", kProse},
      {"pattern", R"({"type": "string", "pattern": "^[A-Za-z ,.]+$"})", kProse},
      {"pattern with maxLength", R"({"type": "string", "pattern": "^[A-Za-z ,.]+$", "maxLength": 500})",
       kProse},
      {"pattern with a count", R"({"type": "string", "pattern": "^[A-Za-z ,.]{1,500}$"})", kProse},
  };
}

std::string label(int i) { return sdk::concat("\"label_", i * 7919 % 100003, '"'); }

// The parts that `make` gives for `count` numbers, `step` apart.
std::string listed(int count, int step, const std::function<std::string(int)>& make) {
  std::vector<std::string> parts;
  parts.reserve(count);
  for (int i = 0; i < count; ++i) parts.push_back(make(i * step));
  return sdk::join(parts);
}

// An array of 40 items, each from another branch.
Case branches(const char* name, const char* keyword, int count, const std::function<std::string(int)>& branch,
              const std::function<std::string(int)>& item) {
  return {name, sdk::concat(R"({"items": {")", keyword, "\": [", listed(count, 1, branch), "]}}"),
          sdk::concat('[', listed(40, 7, item), ']')};
}

std::vector<Case> large_cases() {
  using sdk::concat;
  const auto constant = [](int i) { return concat(R"({"title": "A", "const": )", label(i), '}'); };
  const auto tagged = [&](int i) {
    return concat(R"({"type": "object", "required": ["kind", "text"], "properties": {"kind": )", constant(i),
                  R"(, "text": {"type": "string"}}})");
  };
  const auto untagged = [](int i) {
    return concat(R"({"type": "object", "properties": {"text": {"type": "string", "maxLength": )", 100 + i,
                  "}, ", label(i), R"(: {"type": "integer"}}})");
  };
  const auto pattern = [](int i) { return concat(R"({"type": "string", "pattern": "^[a-z ]+)", i, "$\"}"); };
  return {
      branches("`anyOf` of 1,000 constants", "anyOf", 1000, constant, label),
      branches("`oneOf` of 600 labelled values", "oneOf", 600, constant, label),
      branches("`oneOf` of 310 tagged objects", "oneOf", 310, tagged,
               [](int i) {
                 return concat(R"({"kind": )", label(i), R"(, "text": "They agreed to meet again."})");
               }),
      branches("`anyOf` of 500 objects with different `maxLength`s", "anyOf", 500, untagged,
               [](int i) { return concat(R"({"text": "They agreed to meet again.", )", label(i), ": 1}"); }),
      branches("`anyOf` of 500 patterns", "anyOf", 500, pattern,
               [](int i) { return concat("\"room number ", i, '"'); }),
      {"5,000 optional properties",
       concat(R"({"properties": {)",
              listed(5000, 1, [](int i) { return label(i) + R"(: {"type": "string"})"; }), "}}"),
       concat('{', listed(100, 49, [](int i) { return label(i) + R"(: "some text")"; }), '}')},
  };
}

double cpu_milliseconds() { return 1e3 * static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

void measure(const std::string& path) {
  const core::Registry registry({.usual = {APRHOST_PLUGIN_DIRECTORY}});
  const auto vocabulary =
      tokenizer::Vocabulary::load(registry, core::ModelFile::open(registry, path), {}, {});
  const chat::Assistant assistant(vocabulary);
  const auto prepare = [&](const std::string& schema) {
    return assistant.prepare(chat::Prompt(),
                             {.schema = std::make_shared<sdk::Json>(sdk::parse_json(schema))});
  };
  const double before_index = cpu_milliseconds();
  prepare("{}");
  std::printf(
      "%zu tokens, indexed in %.0f ms\n\n| Schema | Compiling, ms | Masking, ms a token |\n|---|---|---|\n",
      vocabulary.tokenizer.size(), cpu_milliseconds() - before_index);

  std::vector<float> logits(vocabulary.tokenizer.size());
  std::vector<Case> cases = small_cases();
  for (Case& one : large_cases()) cases.push_back(std::move(one));
  for (const Case& one : cases) {
    const std::vector<core::Token> tokens = vocabulary.tokenizer.encode(one.reply);
    std::vector<double> compiling;
    std::vector<double> masking;
    for (int repetition = 0; repetition < 9; ++repetition) {
      const double start = cpu_milliseconds();
      const auto constraint = prepare(one.schema).make_constraint();
      const double compiled = cpu_milliseconds();
      for (const core::Token token : tokens) {
        constraint->mask(logits);
        constraint->accept(token);
      }
      compiling.push_back(compiled - start);
      masking.push_back((cpu_milliseconds() - compiled) / static_cast<double>(tokens.size()));
    }
    std::printf("| %s | %.2f | %.3f |\n", one.name, median(compiling), median(masking));
  }
}

}  // namespace
}  // namespace aprhost

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: masking_benchmark MODEL");
  aprhost::measure(argv[1]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
