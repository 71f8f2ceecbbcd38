// print_settings MODEL prints the settings that the loader finds, as a config.json. It needs no weights, so
// that tests can use the real sizes of published models. A refusal gives its message and its exit code.
#include <cstdio>

#include "aprhost/sdk/error.hpp"
#include "libs/model/dialect.hpp"
#include "libs/model/open.hpp"
#include "tests/support/support.hpp"

int main(int argc, char** argv) {
  using namespace aprhost;
  if (argc != 2) return 2;
  try {
    const core::ModelFile file = model::open(test::registry(), argv[1], {});
    const model::Network network{.settings = model::Settings::read(file.container)};
    const sdk::Container written = model::to_dialect(network, sdk::kHuggingFaceDialect);
    std::puts(std::string(written.assets.front().content).c_str());
    return 0;
  } catch (const sdk::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return static_cast<int>(error.status());
  }
}
