// Lets a model call a tool, and prints its answer as it comes: tools MODEL QUESTION
#include <aprhost/aprhost.hpp>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: tools MODEL QUESTION\n";
    return 2;
  }
  aprhost::Model model(argv[1]);
  aprhost::Conversation conversation{{"user", argv[2]}};
  conversation.add_tool("get_weather", "Gives the weather in a city.", R"({
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 40}},
    "required": ["city"]
  })");

  // A small model seldom calls a tool unless it must.
  const aprhost::ChatReply asking =
      model.chat(conversation, {.max_tokens = 128, .temperature = 0, .tool_choice = "required"});
  conversation.add(asking);
  for (const aprhost::ToolCall& call : asking.calls()) {
    std::cout << call.name << ' ' << call.arguments << '\n';
    conversation.add_result(call.id, "It is sunny, at 21 degrees.");
  }

  model.chat(conversation, {.max_tokens = 64, .temperature = 0, .tool_choice = "none"},
             [](const aprhost::ChatEvent& event) {
               if (event.kind == aprhost::ChatEvent::Kind::kText) std::cout << event.text << std::flush;
             });
  std::cout << '\n';
} catch (const aprhost::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return static_cast<int>(error.status());
}
