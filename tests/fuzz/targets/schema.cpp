// A JSON schema, compiled and followed along one of its texts. That text and the last part are checked.
// clang-format off
// Links: aprhost_grammar aprhost::sdk_json
// Words: libs/grammar/schema/schema.cpp libs/grammar/schema/keywords.cpp libs/grammar/schema/formats.cpp libs/grammar/text/pattern_syntax.cpp
// Seed: {"type":"object","properties":{"a":{"enum":[1,"é",null]},"b":{"$ref":"#"}},"required":["a"],"additionalProperties":false}
// Seed: {"type":"array","prefixItems":[{"const":{"a":[]}}],"items":{"type":"boolean"},"minItems":2,"maxItems":4}
// Seed: {"anyOf":[{"type":"integer","minimum":-12,"exclusiveMaximum":300},{"type":"number","maximum":1.5e3}]}
// Seed: {"type":"string","pattern":"^(a|[^b-d\\\\s]{1,3})+\\\\.?$","minLength":2,"maxLength":9}
// Seed: {"$defs":{"d":{"type":"string","format":"date"}},"oneOf":[{"allOf":[{"$ref":"#/$defs/d"}]},{"type":"null"}]}
// Seed: {"if":{"propertyNames":{"format":"email"}},"then":{"patternProperties":{"@(a)\\\\1":{}}},"unevaluatedProperties":false}\n#part \n{"\\"a\\"@aa":1}
// Seed: {"contains":{"not":{"multipleOf":0.25}},"maxContains":2,"uniqueItems":true,"unevaluatedItems":{"format":"regex"}}\n#part \n[1.1,2,3e30]
// Seed: {"$id":"a:/b/c","x":{"$id":"d"},"$defs":{"d":{"$id":"d","$anchor":"e","maximum":100000000000000000000}},"$ref":"d#e"}\n#part \n12
// clang-format on
#include <optional>
#include <random>

#include "aprhost/sdk/exact_json.hpp"
#include "aprhost/sdk/json.hpp"
#include "libs/grammar/json_rules.hpp"
#include "libs/grammar/matcher.hpp"
#include "libs/grammar/validator.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace aprhost::fuzz {
namespace {

// Empty if the text is not finished after a few bytes.
std::optional<std::string> random_text(const sdk::Json& schema, size_t seed) {
  using grammar::Matcher;
  grammar::Grammar rules;
  const grammar::Grammar::Id root = grammar::json_value(rules, schema);
  Matcher matcher(rules);
  std::minstd_rand random(seed);
  std::string text;
  for (Matcher::State state = matcher.start(root); !matcher.is_complete(state);) {
    if (text.size() == 32) return std::nullopt;
    matcher.renew_allowance();
    const uint8_t first = random() % 128;
    uint8_t byte = first;
    while (matcher.after_byte(state, byte) == Matcher::kDead)
      require(++byte != first, "a text can be finished");
    state = matcher.after_byte(state, byte);
    text += static_cast<char>(byte);
  }
  return text;
}

void check(const grammar::Validator& validator, std::string_view reply) {
  if (without_refusal("a check has a verdict", [&] { return validator.fault(reply); }).empty())
    without_refusal("a valid reply is JSON", [&] { sdk::parse_json(reply); });
}

}  // namespace

void try_input(std::string_view input) {
  const std::vector<Part> parts = parts_of(input);
  const sdk::Json schema = sdk::parse_exact_json(parts[0].content);
  const std::optional<std::string> text = random_text(schema, input.size());
  if (text) without_refusal("a finished text is JSON", [&] { sdk::parse_json(*text); });
  const grammar::Validator validator(schema);
  if (text) check(validator, *text);
  check(validator, parts.back().content);
}

}  // namespace aprhost::fuzz
