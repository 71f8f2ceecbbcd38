#include "bench/generator/weights.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <mutex>
#include <random>
#include <tuple>

#include "aprhost/sdk/error.hpp"
#include "core/stage.hpp"
#include "libs/model/shapes.hpp"
#include "plugins/stages/quantize/mixes.hpp"

namespace aprhost::bench {
namespace {

using model::Settings;
using sdk::Tensor;

constexpr float kPeaked = 2;  // The deviation of attention scores and of the logits.
constexpr uint64_t kLargestBlock = 256;
constexpr uint64_t kPoolBlocks = 4099;

// "blk.3.attn_v.weight" gives "attn_v.weight".
std::string_view part_of(std::string_view name) {
  return name.starts_with("blk.") ? name.substr(name.find('.', 4) + 1) : name;
}

struct Spread {
  float deviation;
  float mean = 0;
};

float embedding_gain(const Settings& s) {
  return std::sqrt(2.0F * s.layer_count * (s.architecture->scaled_embedding ? 1 : s.width));
}

// How much larger a matrix or a norm makes its inputs.
float gain_of(std::string_view module, const Tensor& weight, const Settings& s) {
  const model::Architecture& a = *s.architecture;
  // The scores are divided by the root of this, and not always by that of the head size.
  const float divisor = s.query_scalar != 0 ? s.query_scalar : weight.row_values();
  const std::map<std::string_view, float> gains = {
      {"token_embd", embedding_gain(s)},
      {"per_layer_token_embd", std::sqrt(s.layer_count)},
      {"output_norm", s.tied ? kPeaked / embedding_gain(s) : kPeaked},
      {"attn_q", a.qk_norms ? 1 : kPeaked},
      {"attn_qkv", a.fused_qkv ? std::sqrt(kPeaked) : 1},
      {"attn_q_norm", kPeaked * std::sqrt(divisor / weight.row_values())},
      {"attn_output", 1.5},
      {"ffn_down", 1.5},
      {"ffn_down_exps", 1.5},
      {"ffn_gate_inp",
       3},  // The last expert to be chosen gets a small share, since rounding may choose another.
      {"post_attention_norm", a.post_norms ? 0.8 : 1},
      {"post_ffw_norm", 0.8},
      {"post_norm", 0.8}};
  return gains.contains(module) ? gains.at(module) : 1;
}

Spread spread_of(const Tensor& weight, const Settings& settings) {
  const std::string_view part = part_of(weight.name());
  if (part == "ssm_a") return {0.002, -0.01};  // A state lasts about 100 tokens.
  if (part == "layer_output_scale.weight") return {0.01, 1};
  if (part.ends_with(".bias")) return {0.1};
  const float gain = gain_of(part.substr(0, part.find('.')), weight, settings);
  if (weight.shape().size() == 1) return {gain / 10, gain};
  return {gain / std::sqrt(static_cast<float>(weight.row_values()))};
}

// The weights of a model that was trained in bf16 and then quantized. They cannot be read.
std::vector<Tensor> blank_weights(const Settings& settings, const quantize::Mix& mix) {
  const sdk::TensorType& f32 = sdk::tensor_type("f32");
  std::vector<Tensor> weights;
  for (const auto& [name, expected] : model::expected_weights(settings)) {
    if (expected.required || part_of(name) == "layer_output_scale.weight")
      weights.emplace_back(name, f32, expected.shape, sdk::TensorSource());
  }
  const auto shape = quantize::ModelShape::of(weights);
  for (Tensor& weight : weights) {
    std::string_view type = "f32";
    if (quantize::is_quantizable(weight)) {
      type = quantize::wanted_type(mix, shape, weight);
    } else if (weight.name() ==
               "per_layer_model_proj.weight") {  // It keeps the type that it was converted to.
      type = sdk::tensor_type(mix.type).is_quantized() ? "bf16" : mix.type;
    }
    weight = Tensor(weight.name(), quantize::fitting_type(type, weight.row_values()), weight.shape(), {});
  }
  return weights;
}

// Deals out the types of a whole model's layers to fewer layers. A mix chooses by the place of a layer, so
// by itself it would give a cut model other shares.
class TypeDealer {
 public:
  explicit TypeDealer(const std::vector<Tensor>& whole) {
    for (const Tensor& weight : whole) ++tallies(weight)[weight.type().name].share;
  }

  // The type that is furthest behind its share.
  const sdk::TensorType& next(const Tensor& weight) {
    auto& types = tallies(weight);
    int total = 0;
    for (auto& [name, tally] : types) {
      tally.credit += tally.share;
      total += tally.share;
    }
    const auto chosen =
        std::ranges::max_element(types, {}, [](const auto& type) { return type.second.credit; });
    chosen->second.credit -= total;
    return sdk::tensor_type(chosen->first);
  }

 private:
  struct Tally {
    int share = 0;
    int credit = 0;
  };

  std::map<std::string_view, Tally>& tallies(const Tensor& weight) {
    return tallies_[{std::string(part_of(weight.name())), weight.shape()}];
  }

  std::map<std::pair<std::string, sdk::Shape>, std::map<std::string_view, Tally>> tallies_;
};

// Encoded normal values that rows are cut from, since encoding every weight would take minutes. Thread-safe.
class Pool {
 public:
  Pool(const core::Registry& registry, const sdk::TensorType& type, Spread spread, uint64_t value_count)
      : registry_(registry), type_(type), spread_(spread), value_count_(value_count) {}

  // Each row has at least two pieces if it has two blocks, so that hardly any two rows are the same.
  void fill(uint64_t seed, uint64_t row_values, std::byte* out) {
    std::call_once(is_made_, [this] { make(); });
    const uint64_t pool_blocks = value_count_ / type_.block_values;
    const uint64_t row_blocks = row_values / type_.block_values;
    const uint64_t piece_blocks = std::min((row_blocks + 1) / 2, pool_blocks / 2);
    for (uint64_t block = 0; block < row_blocks; block += piece_blocks) {
      seed = scrambled(seed);
      const uint64_t first = seed % (pool_blocks - piece_blocks);
      std::memcpy(out + block * type_.block_bytes, &bytes_[first * type_.block_bytes],
                  std::min(piece_blocks, row_blocks - block) * type_.block_bytes);
    }
  }

 private:
  // SplitMix64.
  static uint64_t scrambled(uint64_t x) {
    x += 0x9E3779B97F4A7C15;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return x ^ x >> 31;
  }

  void make() {
    std::mt19937 random;
    std::normal_distribution<float> normal(spread_.mean, spread_.deviation);
    std::vector<float> values(value_count_);
    for (float& value : values) value = normal(random);
    const sdk::Shape shape = {value_count_ / kLargestBlock, kLargestBlock};
    const sdk::Container floats{.dialect = std::string(sdk::kGgufDialect),
                                .tensors = {Tensor::from_floats("pool.weight", shape, values)}};
    const Tensor encoded = core::apply_stage(registry_, "quantize", floats,
                                             {{"type", std::string(type_.name)}, {"pure", "true"}})
                               .container.tensors.front();
    if (encoded.type().name != type_.name)
      sdk::fail(sdk::Status::kFailed, "weights of about ", spread_.deviation, " are too small for ",
                type_.name);
    bytes_.resize(encoded.byte_count());
    encoded.read(0, encoded.row_count(), bytes_.data());
  }

  const core::Registry& registry_;
  const sdk::TensorType& type_;
  Spread spread_;
  uint64_t value_count_;
  std::once_flag is_made_;
  std::vector<std::byte> bytes_;
};

}  // namespace

model::Network seeded_network(const core::Registry& registry, const Settings& settings, const Settings& whole,
                              const std::string& mix) {
  TypeDealer dealer(blank_weights(whole, quantize::Mix::named(mix)));
  std::map<std::tuple<std::string_view, float, float, uint64_t>, std::shared_ptr<Pool>> pools;
  model::Network network{.settings = settings};
  for (const Tensor& blank : blank_weights(settings, quantize::Mix::named(mix))) {
    const bool is_dealt = settings.layer_count != whole.layer_count && blank.name().starts_with("blk.");
    const sdk::TensorType& type = is_dealt ? dealer.next(blank) : blank.type();
    const Spread spread = spread_of(blank, settings);
    const uint64_t pool_values =
        kLargestBlock * std::clamp<uint64_t>(4 * blank.value_count() / kLargestBlock, 16, kPoolBlocks);
    std::shared_ptr<Pool>& pool = pools[{type.name, spread.deviation, spread.mean, pool_values}];
    if (!pool) pool = std::make_shared<Pool>(registry, type, spread, pool_values);

    const auto read = [pool, seed = network.weights.size() << 40, values = blank.row_values(),
                       bytes = type.bytes(blank.row_values())](uint64_t first, uint64_t count,
                                                               std::byte* out) {
      for (uint64_t row = 0; row < count; ++row) pool->fill(seed + first + row, values, out + row * bytes);
    };
    network.weights.emplace_back(blank.name(), type, blank.shape(), sdk::TensorSource{.read = read});
  }
  return network;
}

}  // namespace aprhost::bench
