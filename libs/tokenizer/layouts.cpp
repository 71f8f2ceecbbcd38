#include "libs/tokenizer/layouts.hpp"

#include "aprhost/sdk/pieces.hpp"
#include "libs/tokenizer/known.hpp"

namespace aprhost::tokenizer {
namespace {

// The file has no chat template: its version says how a conversation is laid out. Neighbouring messages of
// one role are joined by an empty line.
constexpr std::string_view kTekkenLayout = R"jinja(
{%- set ns = namespace(first=none, last=0, system=[], calls=[], results=[]) %}
{%- for message in messages %}
    {%- if message.role == 'user' and (loop.first or loop.previtem.role != 'user') %}
        {%- set ns.last = loop.index0 %}
        {%- if ns.first is none %}{% set ns.first = loop.index0 %}{% endif %}
    {%- elif message.role == 'system' and version < 7 and message.content %}
        {%- set ns.system = ns.system + [message.content] %}
    {%- endif %}
{%- endfor %}
{{- bos_token }}
{%- for message in messages %}
    {%- set opens = loop.first or loop.previtem.role != message.role %}
    {%- set closes = loop.last or loop.nextitem.role != message.role %}
    {%- if message.role == 'system' %}
        {%- if version >= 7 %}{{ '[SYSTEM_PROMPT]' + message.content + '[/SYSTEM_PROMPT]' }}{% endif %}
    {%- elif message.role == 'user' %}
        {%- if tools and loop.index0 == (ns.first if version >= 13 else ns.last) %}
            {{- '[AVAILABLE_TOOLS][' }}
            {%- for tool in tools %}
                {%- set f = tool.function %}
                {{- {'type': 'function', 'function': {'name': f.name, 'description': f.description or '',
                                                      'parameters': f.parameters or {} } } | tojson }}
                {{- '' if loop.last else ', ' }}
            {%- endfor %}
            {{- '][/AVAILABLE_TOOLS]' }}
        {%- endif %}SETTINGS
        {{- '[INST]' if opens else '\n\n' }}
        {%- if ns.system and loop.index0 == ns.last %}{{ ns.system | join('\n\n') + '\n\n' }}{% endif %}
        {{- message.content + ('[/INST]' if closes else '') }}
    {%- elif message.role == 'assistant' %}REASONING
        {%- if message.content %}{{ ('' if opens else '\n\n') + message.content.rstrip(' ') }}{% endif %}
        {%- for call in message.tool_calls or [] %}
            {%- if version >= 11 %}
                {{- '[TOOL_CALLS]' + call.function.name }}
                {%- if version == 11 and call.id %}{{ '[CALL_ID]' + call.id }}{% endif %}
                {{- '[ARGS]' + call.function.arguments | tojson }}
            {%- else %}
                {{- '[TOOL_CALLS][' if loop.first else ', ' }}
                {{- '{"name": ' + call.function.name | tojson }}
                {{- ', "arguments": ' + call.function.arguments | tojson }}
                {%- if call.id %}{{ ', "id": ' + call.id | tojson }}{% endif %}
                {{- '}]' if loop.last else '}' }}
            {%- endif %}
        {%- endfor %}
        {{- eos_token if closes else '' }}
        {%- set ns.calls = ([] if opens else ns.calls) + (message.tool_calls or []) %}
    {%- elif message.role == 'tool' and version >= 11 %}
        {#- The results go in the order of their calls. From version 13 on, nothing else pairs them. #}
        {%- set ids = ns.calls | map(attribute='id', default='') | list %}
        {%- set place = ids.index(message.tool_call_id) if message.tool_call_id in ids else ids | length %}
        {%- set start = (message.tool_call_id or '') + '[TOOL_CONTENT]' if version < 13 else '' %}
        {%- set entry = {'place': place, 'text': start + message.content} %}
        {%- set ns.results = ([] if opens else ns.results) + [entry] %}
        {%- for result in (ns.results | sort(attribute='place') if closes else []) %}
            {{- '[TOOL_RESULTS]' + result.text + '[/TOOL_RESULTS]' }}
        {%- endfor %}
    {%- elif message.role == 'tool' %}
        {{- '[TOOL_RESULTS]' }}
        {%- if version < 7 %}
            {%- set is_json = message.content[:1] + message.content[-1:] in ['{}', '[]']
                              or message.content.replace('.', '', 1).isdigit() %}
            {{- '{"content": ' + (message.content if is_json else message.content | tojson) }}
            {{- ', "call_id": ' + (message.tool_call_id or '') | tojson + '}' }}
        {%- else %}
            {{- (message.tool_call_id or '') + '[TOOL_CONTENT]' + message.content }}
        {%- endif %}
        {{- '[/TOOL_RESULTS]' }}
    {%- else %}
        {{- raise_exception('The role ' + message.role + ' is not system, user, assistant or tool.') }}
    {%- endif %}
{%- endfor %}
)jinja";
// Only for a vocabulary that has these tokens, since a template that names them has its replies parsed for
// them.
constexpr std::string_view kTekkenReasoning = R"jinja(
        {%- if message.reasoning_content %}{{ '[THINK]' + message.reasoning_content + '[/THINK]' }}{% endif %})jinja";
constexpr std::string_view kTekkenSettings = R"jinja(
        {%- set effort = reasoning_effort or usual_effort %}
        {%- if effort and effort not in efforts %}
            {{- raise_exception('reasoning_effort must be one of ' + efforts | join(', ') + '.') }}
        {%- elif effort and loop.index0 == ns.first %}
            {{- '[MODEL_SETTINGS]' + {'reasoning_effort': effort} | tojson + '[/MODEL_SETTINGS]' }}
        {%- endif %})jinja";

// A system message opens the first user turn.
constexpr std::string_view kGemmaLayout = R"jinja({{- bos_token }}
{%- set has_system = messages[0].role == 'system' %}
{%- for message in messages[1 if has_system else 0:] %}
    {{- '<start_of_turn>' + ('model' if message.role == 'assistant' else 'user') + '\n' }}
    {{- messages[0].content + '\n\n' if has_system and loop.first else '' }}
    {{- message.content | trim + '<end_of_turn>\n' }}
{%- endfor %}
{{- '<start_of_turn>model\n' if add_generation_prompt else '' }}
)jinja";

// The larger models are told not to reason by an empty block of it.
constexpr std::string_view kGemma4Layout = R"jinja({{- bos_token }}
{%- set has_system = messages[0].role == 'system' %}
{%- if has_system or enable_thinking %}
    {{- '<|turn>system\n' + ('<|think|>\n' if enable_thinking else '') }}
    {{- (messages[0].content | trim if has_system else '') + '<turn|>\n' }}
{%- endif %}
{%- for message in messages[1 if has_system else 0:] %}
    {{- '<|turn>' + ('model' if message.role == 'assistant' else message.role) + '\n' }}
    {{- message.content | trim + '<turn|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|turn>model\n' + ('<|channel>thought\n<channel|>' if is_large and not enable_thinking else '') }}
{%- endif %}
)jinja";

}  // namespace

std::string tekken_template(int version, const Definition& definition, const ReasoningEfforts& efforts) {
  const bool reasons = definition.find("[THINK]") != sdk::kNoToken;
  const bool has_efforts = !efforts.allowed.empty();
  std::string start = sdk::concat("{%- set version = ", version, " %}");
  if (has_efforts) {
    start += sdk::concat("{%- set efforts, usual_effort = ['", sdk::join(efforts.allowed, "', '"), "'], '",
                         efforts.usual, "' %}");
  }
  const std::string layout = sdk::replace_all(kTekkenLayout, "SETTINGS", has_efforts ? kTekkenSettings : "");
  return start + sdk::replace_all(layout, "REASONING", reasons ? kTekkenReasoning : "");
}

std::optional<std::string> supply_template(const sdk::Metadata& metadata, Definition& definition) {
  std::map<std::string, std::string>& templates = definition.chat_templates;
  const auto has = [&](std::string_view piece) { return definition.find(piece) != sdk::kNoToken; };
  // Only Ollama's converter writes this key, and Ollama keeps the template in a file of its own.
  if (templates.empty() && metadata.find("tokenizer.ggml.add_padding_token") != nullptr &&
      has("<start_of_turn>")) {
    templates["default"] = kGemmaLayout;
    return "using Gemma's chat template, since the file has none";
  }
  // Only Ollama's converter gives Gemma 4's algorithm this name.
  if (templates.empty() && metadata.text("tokenizer.ggml.model") == "llama" && has("<|turn>")) {
    // E2B and E4B are those with an embedding for each layer.
    const bool is_large = metadata.integer("gemma4.embedding_length_per_layer_input").value_or(0) == 0;
    templates["default"] =
        sdk::concat("{%- set is_large = ", is_large ? "true" : "false", " %}", kGemma4Layout);
    return "using Gemma 4's chat template, since the file has none";
  }
  // Mistral Small 3.1 was converted with none, or with llama.cpp's name for its layout.
  const bool lacks =
      templates.empty() || (templates.contains("default") && templates.at("default") == "mistral-v7-tekken");
  if (lacks && is_tekken(definition.description) && has("[SYSTEM_PROMPT]") && !has("[ARGS]")) {
    templates["default"] = tekken_template(7, definition);
    return "using Mistral's chat template of version 7, since the file has none";
  }
  return std::nullopt;
}

}  // namespace aprhost::tokenizer
