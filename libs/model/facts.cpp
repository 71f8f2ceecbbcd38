#include "libs/model/facts.hpp"

#include "aprhost/sdk/log.hpp"
#include "libs/model/settings.hpp"

namespace aprhost::model {

tokenizer::NetworkFacts network_facts(const core::ModelFile& file) {
  tokenizer::NetworkFacts facts;
  try {
    facts.architecture = architecture_name(file.container);
    const Settings s = Settings::read(file.container);
    facts.sizes = {{"layers", s.layer_count},
                   {"width", s.width},
                   {"feed_forward_width", s.feed_forward_width},
                   {"heads", s.head_count},
                   {"kv_heads", s.kv_head_count},
                   {"head_size", s.head_size},
                   {"context", s.context_tokens}};
    if (!file.container.tensors.empty() && s.vocabulary_size != 0) facts.embedding_rows = s.vocabulary_size;
  } catch (const sdk::Error& error) {
    // Network::load reports this to the commands that need the network.
    sdk::debug(file.path, ": ", error.what());
  }
  return facts;
}

}  // namespace aprhost::model
