#include "aprhost/sdk/interpreter.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "aprhost/sdk/threads.hpp"
#include "formulas.hpp"

namespace aprhost::sdk {
namespace {

using namespace formulas;

void add_to_each_row(const std::vector<float>& bias, std::span<float> y) {
  for (size_t start = 0; start < y.size(); start += bias.size()) {
    for (size_t i = 0; i < bias.size(); ++i) y[start + i] += bias[i];
  }
}

std::vector<float> gather(const std::vector<float>& x, size_t width, std::span<const uint32_t> rows) {
  std::vector<float> picked;
  picked.reserve(rows.size() * width);
  for (const size_t row : rows) picked.insert(picked.end(), &x[row * width], &x[row * width] + width);
  return picked;
}

// stacked: [experts, outputs, inputs] -> [outputs, inputs]
Tensor expert_of(const Tensor& stacked, uint64_t expert) {
  const uint64_t rows = stacked.shape()[1];
  TensorSource source;
  source.read = [stacked, start = expert * rows](uint64_t first, uint64_t count, std::byte* out) {
    stacked.read(start + first, count, out);
  };
  return {
      concat(stacked.name(), '.', expert), stacked.type(), {rows, stacked.row_values()}, std::move(source)};
}

}  // namespace

Interpreter::Interpreter(Graph graph, const aprh_limits& limits)
    : graph_(std::move(graph)),
      thread_count_(limits.thread_count != 0 ? limits.thread_count : available_threads()),
      last_use_(graph_.nodes.size()),
      values_(graph_.nodes.size()),
      caches_(graph_.nodes.size()) {
  for (size_t index = 0; index < graph_.nodes.size(); ++index) {
    for (const uint32_t input : graph_.nodes[index].inputs) last_use_[input] = index;
  }
}

void Interpreter::step(const aprh_batch& batch, const aprh_output& output) {
  const Node& last = graph_.nodes.back();
  const std::span wanted(batch.output_rows, batch.output_count);
  // The product with the vocabulary is most of a prompt's memory, so only the wanted rows enter it.
  const bool gather_first = last.op == Op::kMatmul;
  for (size_t index = 0; index < graph_.nodes.size(); ++index) {
    const Node& node = graph_.nodes[index];
    if (&node == &last && gather_first) {
      values_[node.inputs[0]] = gather(values_[node.inputs[0]], graph_.input_width(node, 0), wanted);
    }
    evaluate(index, batch);
    if (output.values)
      output.values->append(output.values->context, index, values_[index].data(), node.width);
    for (const uint32_t input : node.inputs) {
      if (last_use_[input] == index) values_[input] = std::vector<float>();
    }
  }
  std::vector<float> logits = std::move(values_.back());
  if (!gather_first) logits = gather(logits, last.width, wanted);

  if (output.top_count == 0) std::ranges::copy(logits, output.logits);
  for (size_t row = 0; output.top_count != 0 && row < wanted.size(); ++row) {
    select_top({&logits[row * last.width], last.width},
               {output.top + row * output.top_count, output.top_count});
  }
}

void Interpreter::evaluate(size_t index, const aprh_batch& batch) {
  const Node& node = graph_.nodes[index];
  const auto input = [&](size_t i) { return std::span<const float>(values_[node.inputs[i]]); };
  const auto vector = [&](size_t i) { return graph_.weight(node, i).decode(); };
  const size_t rows = node.inputs.empty() ? batch.row_count : input(0).size() / graph_.input_width(node, 0);
  std::vector<float>& y = values_[index];
  y.resize(rows * node.width);
  if (rows == 0) return;
  const auto row_of = [&](auto values, size_t row) { return values.subspan(row * node.width, node.width); };

  switch (node.op) {
    case Op::kEmbed:
    case Op::kEmbedPosition:
      for (size_t row = 0; row < rows; ++row) {
        const uint32_t entry = node.op == Op::kEmbed ? batch.tokens[row] : batch.positions[row];
        graph_.weight(node, 0).decode(entry, row_of(std::span(y), row));
      }
      break;
    case Op::kMatmul: multiply(graph_.weight(node, 0), input(0), y); break;
    case Op::kRmsNorm:
    case Op::kLayerNorm: normalize(input(0), vector(0), node.epsilon, node.op == Op::kLayerNorm, y); break;
    case Op::kRope:
    case Op::kLongRope: {
      const std::vector<float> frequencies[] = {vector(0), vector(node.weights.size() - 1)};
      for (size_t row = 0; row < rows; ++row) {
        const bool is_long = node.op == Op::kLongRope && batch.long_sequences[batch.sequences[row]] != 0;
        rotate(node, row_of(input(0), row), frequencies[is_long], batch.positions[row],
               row_of(std::span(y), row));
      }
      break;
    }
    case Op::kAttention: attend(index, batch); break;
    case Op::kAdd: std::ranges::transform(input(0), input(1), y.begin(), std::plus()); break;
    case Op::kMul: std::ranges::transform(input(0), input(1), y.begin(), std::multiplies()); break;
    case Op::kSilu: std::ranges::transform(input(0), y.begin(), silu); break;
    case Op::kGeluTanh: std::ranges::transform(input(0), y.begin(), gelu_tanh); break;
    case Op::kSigmoid: std::ranges::transform(input(0), y.begin(), sigmoid); break;
    case Op::kScale:
      std::ranges::transform(input(0), y.begin(), [&](float x) { return x * node.scale; });
      break;
    case Op::kSoftcap:
      std::ranges::transform(input(0), y.begin(), [&](float x) { return softcap(x, node.cap); });
      break;
    case Op::kSlice:
      for (size_t row = 0; row < rows; ++row) {
        std::copy_n(&input(0)[row * graph_.input_width(node, 0) + node.offset], node.width,
                    &y[row * node.width]);
      }
      break;
    case Op::kExperts: mix_experts(index); break;
    case Op::kConvolution:
    case Op::kGatedDelta: recur(index, batch); break;
  }
  const bool may_have_bias = node.op == Op::kMatmul || node.op == Op::kLayerNorm;
  if (may_have_bias && node.weights.size() == 2) add_to_each_row(vector(1), y);
}

void Interpreter::multiply(const Tensor& weight, std::span<const float> x, std::span<float> y) {
  constexpr size_t kPanelRows = 16;
  constexpr size_t kProductsPerThread = size_t{1} << 18;  // Fewer do not pay for starting one.
  const size_t inputs = weight.row_values();
  const size_t outputs = weight.row_count();
  const auto threads = std::min<size_t>(thread_count_, 1 + x.size() * outputs / kProductsPerThread);
  parallel_for((outputs + kPanelRows - 1) / kPanelRows, threads, [&](uint64_t panel) {
    const size_t first = panel * kPanelRows;
    const size_t count = std::min(kPanelRows, outputs - first);
    std::vector<float> decoded(count * inputs);
    weight.decode(first, decoded);
    for (size_t row = 0; row < x.size() / inputs; ++row) {
      for (size_t i = 0; i < count; ++i) {
        y[row * outputs + first + i] = dot(&decoded[i * inputs], &x[row * inputs], inputs);
      }
    }
  });
}

void Interpreter::attend(size_t index, const aprh_batch& batch) {
  const Node& node = graph_.nodes[index];
  const size_t head_size = node.head_size;
  const size_t kv_width = graph_.input_width(node, 1);
  const size_t heads_per_key = node.width / kv_width;
  const size_t values_offset = kPageTokens * kv_width;
  const size_t owner = graph_.cache_owner(node);
  const aprh_page_table* tables = node.window != 0 ? batch.window_tables : batch.page_tables;
  const auto page_of = [&](size_t row, size_t position) {
    return tables[batch.sequences[row]].pages[position / kPageTokens];
  };
  const auto slot = [&](size_t row, size_t position) {
    return &caches_[owner].at(page_of(row, position)).at(position % kPageTokens * kv_width);
  };

  for (size_t row = 0; owner == index && row < batch.row_count; ++row) {
    cache_place(index, page_of(row, batch.positions[row]));
    float* stored = slot(row, batch.positions[row]);
    std::copy_n(&values_[node.inputs[1]][row * kv_width], kv_width, stored);
    std::copy_n(&values_[node.inputs[2]][row * kv_width], kv_width, stored + values_offset);
  }

  parallel_for(batch.row_count, thread_count_, [&](uint64_t row) {
    const size_t end = batch.positions[row] + 1;
    const size_t first = node.window != 0 && end > node.window ? end - node.window : 0;
    std::vector<double> scores(end - first);
    for (size_t head = 0; head < node.width / head_size; ++head) {
      const size_t offset = row * node.width + head * head_size;
      const size_t key_offset = head / heads_per_key * head_size;
      for (size_t p = 0; p < scores.size(); ++p) {
        scores[p] =
            node.scale * dot(&values_[node.inputs[0]][offset], slot(row, first + p) + key_offset, head_size);
        if (node.cap != 0) scores[p] = softcap(scores[p], node.cap);
      }
      const double peak = std::ranges::max(scores);
      double total = 0;
      std::vector<double> mix(head_size);
      for (size_t p = 0; p < scores.size(); ++p) {
        const double share = std::exp(scores[p] - peak);
        const float* value = slot(row, first + p) + values_offset + key_offset;
        for (size_t i = 0; i < head_size; ++i) mix[i] += share * value[i];
        total += share;
      }
      for (size_t i = 0; i < head_size; ++i) values_[index][offset + i] = mix[i] / total;
    }
  });
}

// Each expert is multiplied once, with the rows that chose it.
void Interpreter::mix_experts(size_t index) {
  const Node& node = graph_.nodes[index];
  const size_t expert_count = graph_.input_width(node, 1);
  std::vector<std::vector<uint32_t>> rows(expert_count);
  std::vector<std::vector<double>> shares(expert_count);
  const std::span<const float> scores = values_[node.inputs[1]];
  for (size_t row = 0; row < scores.size() / expert_count; ++row) {
    for (const auto& [expert, share] : route(node, scores.subspan(row * expert_count, expert_count))) {
      rows[expert].push_back(row);
      shares[expert].push_back(share);
    }
  }

  std::vector<double> sums(values_[index].size());
  for (size_t expert = 0; expert < expert_count; ++expert) {
    if (rows[expert].empty()) continue;
    const auto times = [&](size_t weight, const std::vector<float>& x) {
      const Tensor matrix = expert_of(graph_.weight(node, weight), expert);
      std::vector<float> y(rows[expert].size() * matrix.row_count());
      multiply(matrix, x, y);
      return y;
    };
    const std::vector<float> x = gather(values_[node.inputs[0]], node.width, rows[expert]);
    std::vector<float> hidden = times(0, x);
    std::ranges::transform(hidden, times(1, x), hidden.begin(),
                           [](float gate, float up) { return silu(gate) * up; });
    const std::vector<float> y = times(2, hidden);
    for (size_t i = 0; i < y.size(); ++i) {
      sums[size_t{rows[expert][i / node.width]} * node.width + i % node.width] +=
          shares[expert][i / node.width] * y[i];
    }
  }
  std::ranges::copy(sums, values_[index].begin());
}

// Takes each sequence's state through its rows.
void Interpreter::recur(size_t index, const aprh_batch& batch) {
  const Node& node = graph_.nodes[index];
  std::vector<std::vector<float>> weights;
  for (const uint32_t weight : node.weights) weights.push_back(graph_.weights[weight].decode());
  std::vector<float> state(graph_.cache_values(node));
  for (size_t row = 0; row < batch.row_count; ++row) {
    if (batch.positions[row] == 0) {
      std::ranges::fill(state, 0);
    } else if (row == 0 || batch.sequences[row] != batch.sequences[row - 1]) {
      std::ranges::copy(cache_place(index, batch.start_states[batch.sequences[row]]), state.begin());
    }
    const auto row_of = [&](uint32_t value) {
      return std::span(values_[value]).subspan(row * graph_.nodes[value].width, graph_.nodes[value].width);
    };
    const auto input = [&](size_t i) { return row_of(node.inputs[i]); };
    if (node.op == Op::kConvolution) {
      convolve(input(0), weights[0], state, row_of(index));
    } else {
      gated_delta(node, {input(0), input(1), input(2), input(3), input(4), weights[0], weights[1]}, state,
                  row_of(index));
    }
    if (batch.end_states[row] != APRH_NO_STATE) {
      std::ranges::copy(state, cache_place(index, batch.end_states[row]).begin());
    }
  }
}

std::span<float> Interpreter::cache_place(size_t index, uint32_t place) {
  const Node& node = graph_.nodes[index];
  if (place >= caches_[index].size()) caches_[index].resize(place + size_t{1});
  std::vector<float>& stored = caches_[index][place];
  stored.resize(graph_.cache_values(node) * (node.op == Op::kAttention ? kPageTokens : 1));
  return stored;
}

std::vector<std::span<float>> Interpreter::neutral_parts(CacheKind kind, uint32_t place,
                                                         uint32_t token_count) {
  std::vector<std::span<float>> parts;
  for (size_t index = 0; index < caches_.size(); ++index) {
    if (graph_.cache_kind(graph_.nodes[index]) != kind) continue;
    const std::span<float> stored = cache_place(index, place);
    if (kind == CacheKind::kState) {
      parts.push_back(stored);
      continue;
    }
    const size_t half = stored.size() / 2;
    for (const size_t start : {size_t{0}, half})
      parts.push_back(stored.subspan(start, half / kPageTokens * token_count));
  }
  return parts;
}

void Interpreter::read_cache(CacheKind kind, uint32_t place, uint32_t token_count, float* out) {
  for (const std::span<float> part : neutral_parts(kind, place, token_count)) {
    out = std::copy_n(part.data(), part.size(), out);
  }
}

void Interpreter::write_cache(CacheKind kind, uint32_t place, uint32_t token_count, const float* in) {
  for (const std::span<float> part : neutral_parts(kind, place, token_count)) {
    std::copy_n(in, part.size(), part.data());
    in += part.size();
  }
}

}  // namespace aprhost::sdk
