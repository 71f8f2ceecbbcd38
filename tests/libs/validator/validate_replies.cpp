// Reads lines of {"schema": TEXT, "replies": [TEXT]}. Answers each with {"faults": [TEXT]}, or with
// {"refused": TEXT, "status": NUMBER}.
#include <iostream>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/exact_json.hpp"
#include "libs/grammar/validator.hpp"

namespace {

using aprhost::sdk::Json;

Json answer(const Json& job) {
  try {
    const aprhost::grammar::Validator validator(
        aprhost::sdk::parse_exact_json(job["schema"].get<std::string>()));
    Json faults = Json::array();
    for (const Json& reply : job["replies"]) faults.push_back(validator.fault(reply.get<std::string>()));
    return {{"faults", faults}};
  } catch (const aprhost::sdk::Error& error) {
    return {{"refused", error.what()}, {"status", static_cast<int>(error.status())}};
  }
}

}  // namespace

int main() {
  for (std::string line; std::getline(std::cin, line);)
    std::cout << answer(aprhost::sdk::parse_json(line)) << '\n';
}
