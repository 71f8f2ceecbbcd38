// change_under_library MODEL: prints a reply, waits for a line on stdin, and then prints what a reply and a
// backend swap give. The test changes the file meanwhile.
#include <iostream>

#include "aprhost/aprhost.hpp"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  aprhost::Model model(argv[1], {.backend = "cpu", .thread_count = 1});
  const auto reply_on = [&](const std::string& backend) {
    try {
      if (model.backend() != backend) model.swap_backend(backend);
      const aprhost::Reply reply =
          model.generate(model.tokenize("the fox"), {.max_tokens = 8, .ignore_eos = true});
      for (const aprhost::Token token : reply.tokens) std::cout << token << ' ';
    } catch (const aprhost::Error& error) {
      std::cout << "error " << static_cast<int>(error.status()) << ": " << error.what();
    }
    std::cout << '\n' << std::flush;
  };
  const std::string first = model.backend();
  reply_on(first);
  std::cin.get();
  reply_on(first);
  reply_on("reference");
}
