#include "libs/model/decoder.hpp"

#include <cmath>
#include <map>
#include <unordered_map>

#include "aprhost/sdk/error.hpp"
#include "core/graph_builder.hpp"
#include "libs/model/layout.hpp"
#include "libs/model/views.hpp"

namespace aprhost::model {
namespace {

using Rows = core::Value;
using sdk::concat;
using sdk::Tensor;

// Added to the sums of squares of a recurrent layer's queries and keys, whatever the norms' epsilon is.
constexpr float kDeltaEpsilon = 1e-6F;

float root(uint32_t count) { return static_cast<float>(std::sqrt(count)); }
float inverse_root(uint32_t count) { return static_cast<float>(1 / std::sqrt(count)); }

class Decoder {
 public:
  Decoder(const Network& network, uint32_t context_tokens)
      : s_(network.settings), a_(*s_.architecture), context_tokens_(context_tokens) {
    for (const Tensor& stored : network.weights) add_weight(needs_f32(stored) ? widened(stored) : stored);
  }

  sdk::Graph build() && {
    Rows x = g_.embed(weight("token_embd"));
    if (a_.scaled_embedding) x = g_.scale(x, root(s_.width));
    if (a_.learned_positions) x = g_.add(x, g_.embed_position(weight("position_embd")));
    if (s_.layer_input_width != 0) layer_inputs_ = layer_inputs(x);
    for (layer_ = 0; layer_ < s_.layer_count; ++layer_) {
      g_.set_scope(concat("blk.", layer_));
      prefix_ = concat("blk.", layer_, '.');
      x = block(x);
    }
    g_.set_scope("output");
    prefix_.clear();
    x = linear(norm(x, "output_norm"), find("output.weight") != nullptr ? "output" : "token_embd");
    if (s_.logit_cap != 0) g_.softcap(x, s_.logit_cap);
    return std::move(g_).finish();
  }

 private:
  struct Cached {
    Rows k;
    Rows v;
  };

  // This and its parts take and give [tokens, width].
  Rows block(Rows x) {
    Rows h = norm(x, "attn_norm");
    h = kind() == LayerKind::kRecurrent ? recurrence(h) : attention(h);
    x = g_.add(x, a_.post_norms ? norm(h, "post_attention_norm") : h);
    h = norm(x, a_.feed_forward_norm);
    h = s_.expert_count != 0 ? experts(h) : feed_forward(h);
    x = g_.add(x, a_.post_norms ? norm(h, "post_ffw_norm") : h);
    if (s_.layer_input_width != 0) x = g_.add(x, layer_input(x));
    if (const Tensor* scale = find("layer_output_scale.weight")) x = g_.scale(x, scale->decode().front());
    return x;
  }

  Rows attention(Rows x) {
    const uint32_t head_size = s_.head_size_of(layer_);
    const uint64_t kv_width = uint64_t{s_.kv_head_count} * head_size;
    if (a_.fused_qkv)
      split("attn_qkv",
            {{"attn_q", uint64_t{s_.head_count} * head_size}, {"attn_k", kv_width}, {"attn_v", kv_width}});
    if (a_.gated_attention) split_query_gates(head_size);
    Rows q = linear(x, a_.gated_attention ? "attn_query" : "attn_q");
    if (s_.shares_cache(layer_)) {
      q = positioned(q, "attn_q_norm");
    } else {
      Rows k = linear(x, "attn_k");
      Rows v = linear(x, "attn_v");
      q = positioned(q, "attn_q_norm");
      k = positioned(k, "attn_k_norm");
      if (a_.value_norm) v = g_.rms_norm(v, ones(head_size), s_.epsilon);
      cached_[kind()] = {k, v};
    }
    const Cached& cached = cached_.at(kind());
    Rows result = g_.attention(q, cached.k, cached.v, head_size,
                               inverse_root(s_.query_scalar != 0 ? s_.query_scalar : head_size),
                               kind() == LayerKind::kWindowed ? s_.window : 0, s_.attention_cap);
    if (a_.gated_attention) result = g_.mul(g_.sigmoid(linear(x, "attn_gate")), result);
    return linear(result, "attn_output");
  }

  // Queries or keys, with their norm and RoPE.
  Rows positioned(Rows x, std::string_view norm_module) {
    if (a_.qk_norms) x = norm(x, norm_module);
    if (a_.learned_positions || (a_.rope_gap != 0 && (layer_ + 1) % a_.rope_gap == 0)) return x;
    const uint32_t head_size = s_.head_size_of(layer_);
    const bool own = kind() == LayerKind::kWindowed && s_.window_rope_base != 0;
    const Rope rope = own ? Rope{.base = s_.window_rope_base, .width = head_size} : s_.rope;
    const Tensor frequencies = Tensor::from_floats(own ? "rope.window_frequencies" : "rope.frequencies",
                                                   {rope.width / 2}, rope.frequencies(1));
    if (!rope.is_long(context_tokens_)) return g_.rope(x, frequencies, head_size, rope.total_gain());
    const Tensor long_frequencies =
        Tensor::from_floats("rope.long_frequencies", {rope.width / 2}, rope.frequencies(context_tokens_));
    return g_.long_rope(x, frequencies, long_frequencies, rope.original_tokens, head_size, rope.total_gain());
  }

  // Gated DeltaNet.
  Rows recurrence(Rows x) {
    const Rows projected = linear(x, "attn_qkv");
    const Rows gate = linear(x, "attn_gate");
    const Rows a = linear(x, "ssm_alpha");
    const Rows b = linear(x, "ssm_beta");
    const Rows mixed = g_.silu(g_.convolution(projected, weight("ssm_conv1d")));
    const uint32_t key_width = s_.delta_key_heads * s_.delta_key_size;
    Rows result = g_.gated_delta({.q = g_.slice(mixed, 0, key_width),
                                  .k = g_.slice(mixed, key_width, key_width),
                                  .v = g_.slice(mixed, 2 * key_width, s_.delta_value_width()),
                                  .a = a,
                                  .b = b,
                                  .rate = *find("ssm_a"),
                                  .bias = *find("ssm_dt.bias"),
                                  .head_size = s_.delta_key_size,
                                  .scale = inverse_root(s_.delta_key_size),
                                  .epsilon = kDeltaEpsilon});
    result = norm(result, "ssm_norm");
    return linear(g_.mul(g_.silu(gate), result), "ssm_out");
  }

  Rows feed_forward(Rows x) {
    if (!a_.gated) return linear(activation(linear(x, "ffn_up")), "ffn_down");
    if (a_.fused_gate)
      split("ffn_up", {{"ffn_gate", s_.feed_forward_width}, {"ffn_up", s_.feed_forward_width}});
    const Rows gate = linear(x, "ffn_gate");
    const Rows up = linear(x, "ffn_up");
    return linear(g_.mul(activation(gate), up), "ffn_down");
  }

  Rows experts(Rows x) {
    return g_.experts(x, linear(x, "ffn_gate_inp"),
                      {weight("ffn_gate_exps"), weight("ffn_up_exps"), weight("ffn_down_exps"),
                       s_.experts_per_token, s_.normalize_experts});
  }

  // What all layers take from the token itself: [tokens, layer_count * layer_input_width].
  Rows layer_inputs(Rows embedding) {
    const Rows looked_up = g_.scale(g_.embed(weight("per_layer_token_embd")), root(s_.layer_input_width));
    const Rows projected = g_.scale(linear(embedding, "per_layer_model_proj"), inverse_root(s_.width));
    return g_.scale(g_.add(norm(projected, "per_layer_proj_norm"), looked_up), inverse_root(2));
  }

  Rows layer_input(Rows x) {
    const Rows own = g_.slice(layer_inputs_, layer_ * s_.layer_input_width, s_.layer_input_width);
    return norm(linear(g_.mul(activation(linear(x, "inp_gate")), own), "proj"), "post_norm");
  }

  Rows activation(Rows x) { return a_.gelu ? g_.gelu_tanh(x) : g_.silu(x); }

  Rows norm(Rows x, std::string_view module) {
    return a_.layer_norm ? g_.layer_norm(x, weight(module), *find(concat(module, ".bias")), s_.epsilon)
                         : g_.rms_norm(x, weight(module), s_.epsilon);
  }

  Rows linear(Rows x, std::string_view module) {
    const Tensor* bias = find(concat(module, ".bias"));
    return g_.matmul(x, weight(module), bias != nullptr ? std::optional(*bias) : std::nullopt);
  }

  LayerKind kind() const { return s_.layers[layer_]; }

  // Names are those within the present layer.
  const Tensor* find(std::string_view name) const {
    const auto found = weights_.find(concat(prefix_, name));
    return found != weights_.end() ? &found->second : nullptr;
  }
  const Tensor& weight(std::string_view module) const {
    return weights_.at(concat(prefix_, module, ".weight"));
  }
  void add_weight(const Tensor& tensor) { weights_.insert_or_assign(tensor.name(), tensor); }

  static Tensor ones(uint32_t count) {
    return Tensor::from_floats(concat("ones.", count), {count}, std::vector<float>(count, 1));
  }

  // Makes modules of the outputs of a fused one, so that backends see every family's projections alike.
  void split(std::string_view module, std::initializer_list<std::pair<std::string_view, uint64_t>> parts) {
    for (const std::string_view suffix : {".weight", ".bias"}) {
      const Tensor* found = find(concat(module, suffix));
      if (found == nullptr) continue;
      const Tensor fused = *found;  // A part may take its place.
      uint64_t first = 0;
      for (const auto& part : parts) {
        add_weight(slice(fused, first, part.second).renamed(concat(prefix_, part.first, suffix)));
        first += part.second;
      }
    }
  }

  void split_query_gates(uint64_t head_size) {
    const Tensor both = weight("attn_q");
    for (const uint64_t half : {0, 1}) {
      add_weight(gathered({both}, {both.row_count() / 2, s_.width}, head_size, [=](uint64_t head) {
                   return RowPlace{0, (2 * head + half) * head_size};
                 }).renamed(concat(prefix_, half == 0 ? "attn_query" : "attn_gate", ".weight")));
    }
  }

  const Settings& s_;
  const Architecture& a_;
  uint32_t context_tokens_;
  std::unordered_map<std::string, Tensor> weights_;
  core::GraphBuilder g_;
  uint32_t layer_ = 0;
  std::string prefix_;
  std::map<LayerKind, Cached> cached_;  // Of the last layer of each kind that has its own.
  Rows layer_inputs_{};
};

}  // namespace

sdk::Graph build_graph(const Network& network, uint32_t context_tokens) {
  return Decoder(network, context_tokens).build();
}

}  // namespace aprhost::model
