// Answers a question with any model: embed MODEL QUESTION
#include <aprhost/aprhost.hpp>
#include <cstdio>

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::fputs("usage: embed MODEL QUESTION\n", stderr);
    return 2;
  }
  aprhost::Model model(argv[1]);
  const auto prompt = model.chat_prompt({{"user", argv[2]}});
  model.generate(prompt, {.max_tokens = 64}, [](std::string_view text) {
    std::fwrite(text.data(), 1, text.size(), stdout);
    std::fflush(stdout);
  });
  std::puts("");
} catch (const aprhost::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return static_cast<int>(error.status());
}
