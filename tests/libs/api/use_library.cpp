// use_library MODEL COPY ADAPTED TEMPLATE: calls each function of the library, and prints a line "name:
// values" for each result.
#include <cstdio>
#include <thread>

#include "aprhost/aprhost.hpp"

namespace {

using aprhost::Model;
using aprhost::Reply;

void show(const char* name, const std::string& text) { std::printf("%s: %s\n", name, text.c_str()); }

void show(const char* name, const std::vector<aprhost::Token>& tokens) {
  std::string text;
  for (const aprhost::Token token : tokens) text += std::to_string(token) + ' ';
  show(name, text);
}

void show_error(const char* name, const std::function<void()>& body) {
  try {
    body();
    show(name, "no error");
  } catch (const aprhost::Error& error) {
    show(name, std::to_string(static_cast<int>(error.status())) + ' ' + error.what());
  }
}

void generate(Model& model, const std::vector<aprhost::Token>& prompt) {
  const aprhost::GenerateOptions options{.max_tokens = 12, .ignore_eos = true};
  std::string streamed;
  const Reply reply = model.generate(prompt, options, [&](std::string_view text) { streamed += text; });
  show("reply", reply.tokens);
  show("streamed", streamed == reply.text && streamed == model.detokenize(reply.tokens) ? "whole" : streamed);
  show("cached", std::to_string(model.generate(prompt, options).cached_prompt_tokens));

  int count = 0;
  const Reply cancelled = model.generate(prompt, options, [&](std::string_view) {
    if (++count == 3) std::thread([&] { model.cancel(); }).join();
  });
  show("cancelled", cancelled.finish == aprhost::Finish::kCancelled ? cancelled.tokens : std::vector{-1});

  show_error("thrown", [&] {
    model.generate(prompt, options,
                   [](std::string_view) { throw aprhost::Error(aprhost::sdk::Status::kIoError, "mine"); });
  });
  show_error("absent backend", [&] { model.swap_backend("abacus"); });
  count = 0;
  show("swapped", model
                      .generate(prompt, options,
                                [&](std::string_view) {
                                  if (++count == 5) model.swap_backend("reference");
                                })
                      .tokens);
  show("backend", model.backend());
  const aprhost::GenerateOptions hot{.max_tokens = 12, .temperature = 100, .ignore_eos = true};
  aprhost::GenerateOptions seeded = hot;
  seeded.seed = 0;
  for (const char* name : {"unseeded 1", "unseeded 2"}) show(name, model.generate(prompt, hot).tokens);
  for (const char* name : {"seeded 1", "seeded 2"}) show(name, model.generate(prompt, seeded).tokens);
  show_error("bad option", [&] { model.generate(prompt, {.top_p = 2}); });
  show_error("newer options", [&] { model.generate(prompt, {.struct_size = sizeof options + 8}); });
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 5) return 2;
  show_error("absent file", [] { Model("absent.gguf"); });
  aprhost::convert_model(argv[1], argv[2]);
  show_error("overwrite", [&] { aprhost::convert_model(argv[1], argv[2]); });

  show_error("adapter", [&] { Model(std::string(argv[3])); });
  show_error("converted adapter", [&] { aprhost::convert_model(argv[3], argv[2], {.replace = true}); });
  const Model plain(argv[3], {.backend = "reference", .no_lora = true, .chat_template = argv[4]});
  show("own template", plain.detokenize(plain.chat_prompt({{"user", "fox"}})));
  show("lost", plain.lost_bytes("a~b"));

  Model model(argv[2], {.backend = "cpu", .thread_count = 1});
  aprhost::set_log([](bool, std::string_view message) { show("log", std::string(message)); });
  show("text", model.tokenize("the fox<|im_end|>"));
  show("parsed", model.tokenize("the fox<|im_end|>", true));
  show_error("bad role", [&] { model.chat_prompt({{"narrator", ""}}); });
  const std::vector<aprhost::Token> prompt =
      model.chat_prompt({{"system", "think"}, {"user", "the lazy fox"}});
  show("prompt", prompt);
  generate(model, prompt);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
