// A JSON schema, compiled and then followed along one of its texts.
// clang-format off
// Links: aprhost_grammar aprhost::sdk_json
// Words: libs/grammar/schema/schema.cpp libs/grammar/schema/formats.cpp libs/grammar/pattern_syntax.cpp
// Seed: {"type":"object","properties":{"a":{"enum":[1,"é",null]},"b":{"$ref":"#"}},"required":["a"],"additionalProperties":false}
// Seed: {"type":"array","prefixItems":[{"const":{"a":[]}}],"items":{"type":"boolean"},"minItems":2,"maxItems":4}
// Seed: {"anyOf":[{"type":"integer","minimum":-12,"exclusiveMaximum":300},{"type":"number","maximum":1.5e3}]}
// Seed: {"type":"string","pattern":"^(a|[^b-d\\\\s]{1,3})+\\\\.?$","minLength":2,"maxLength":9}
// Seed: {"$defs":{"d":{"type":"string","format":"date"}},"oneOf":[{"allOf":[{"$ref":"#/$defs/d"}]},{"type":"null"}]}
// clang-format on
#include <random>

#include "aprhost/sdk/json.hpp"
#include "libs/grammar/json_rules.hpp"
#include "libs/grammar/matcher.hpp"
#include "tests/fuzz/fuzz.hpp"

void aprhost::fuzz::try_input(std::string_view input) {
  using grammar::Matcher;
  grammar::Grammar rules;
  const grammar::Grammar::Id root = grammar::json_value(rules, sdk::parse_json(input));
  Matcher matcher(rules);
  std::minstd_rand random(input.size());
  std::string text;
  Matcher::State state = matcher.start(root);
  while (!matcher.is_complete(state)) {
    if (text.size() == 32) return;
    matcher.renew_allowance();
    const uint8_t first = random() % 128;
    uint8_t byte = first;
    while (matcher.after_byte(state, byte) == Matcher::kDead)
      require(++byte != first, "a text can be finished");
    state = matcher.after_byte(state, byte);
    text += static_cast<char>(byte);
  }
  without_refusal("a finished text is JSON", [&] { sdk::parse_json(text); });
}
