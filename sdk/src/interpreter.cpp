#include "aprhost/sdk/interpreter.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

#include "aprhost/sdk/threads.hpp"

namespace aprhost::sdk {
namespace {

// Eight running sums, so that the compiler may use vectors without changing the result.
double dot(const float* a, const float* b, size_t count) {
  constexpr size_t kLanes = 8;
  double sums[kLanes] = {};
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) sums[lane] += double{a[i + lane]} * b[i + lane];
  }
  double total = 0;
  for (; i < count; ++i) total += double{a[i]} * b[i];
  for (const double sum : sums) total += sum;
  return total;
}

void add_to_each_row(const std::vector<float>& bias, std::span<float> y) {
  for (size_t start = 0; start < y.size(); start += bias.size()) {
    for (size_t i = 0; i < bias.size(); ++i) y[start + i] += bias[i];
  }
}

void normalize(std::span<const float> x, const std::vector<float>& scale, float epsilon, bool centre,
               std::span<float> y) {
  const size_t width = scale.size();
  for (size_t start = 0; start < x.size(); start += width) {
    const auto row = x.subspan(start, width);
    double mean = 0;
    if (centre) {
      for (const double value : row) mean += value / width;
    }
    double variance = 0;
    for (const double value : row) variance += (value - mean) * (value - mean) / width;
    const double gain = 1 / std::sqrt(variance + epsilon);
    for (size_t i = 0; i < width; ++i) y[start + i] = (row[i] - mean) * gain * scale[i];
  }
}

// Turns every head of one row.
void rotate(std::span<const float> x, const std::vector<float>& frequencies, uint32_t position,
            std::span<float> y) {
  const size_t half = frequencies.size();
  for (size_t i = 0; i < half; ++i) {
    const double angle = static_cast<float>(position) * frequencies[i];
    const double cosine = std::cos(angle);
    const double sine = std::sin(angle);
    for (size_t a = i; a < x.size(); a += 2 * half) {
      y[a] = x[a] * cosine - x[a + half] * sine;
      y[a + half] = x[a] * sine + x[a + half] * cosine;
    }
  }
}

float silu(double x) { return x / (1 + std::exp(-x)); }

float gelu_tanh(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

std::vector<float> gather(const std::vector<float>& x, size_t width, std::span<const uint32_t> rows) {
  std::vector<float> picked;
  picked.reserve(rows.size() * width);
  for (const size_t row : rows) picked.insert(picked.end(), &x[row * width], &x[row * width] + width);
  return picked;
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
    if (graph_.nodes[index].op == Op::kAttention) caches_[index].resize(limits.page_count);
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
    case Op::kRope: {
      const std::vector<float> frequencies = vector(0);
      for (size_t row = 0; row < rows; ++row) {
        rotate(row_of(input(0), row), frequencies, batch.positions[row], row_of(std::span(y), row));
      }
      break;
    }
    case Op::kAttention: attend(index, batch); break;
    case Op::kAdd: std::ranges::transform(input(0), input(1), y.begin(), std::plus()); break;
    case Op::kMul: std::ranges::transform(input(0), input(1), y.begin(), std::multiplies()); break;
    case Op::kSilu: std::ranges::transform(input(0), y.begin(), silu); break;
    case Op::kGeluTanh: std::ranges::transform(input(0), y.begin(), gelu_tanh); break;
  }
  // Only matmul and layer_norm have a second weight, which is their bias.
  if (node.weights.size() == 2) add_to_each_row(vector(1), y);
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
  const auto page_of = [&](size_t row, size_t position) {
    return batch.page_tables[batch.sequences[row]].pages[position / kPageTokens];
  };
  const auto slot = [&](size_t row, size_t position) {
    return &caches_[index][page_of(row, position)].at(position % kPageTokens * kv_width);
  };

  for (size_t row = 0; row < batch.row_count; ++row) {
    cache_page(index, page_of(row, batch.positions[row]));
    float* stored = slot(row, batch.positions[row]);
    std::copy_n(&values_[node.inputs[1]][row * kv_width], kv_width, stored);
    std::copy_n(&values_[node.inputs[2]][row * kv_width], kv_width, stored + values_offset);
  }

  parallel_for(batch.row_count, thread_count_, [&](uint64_t row) {
    std::vector<double> scores(batch.positions[row] + 1);
    for (size_t head = 0; head < node.width / head_size; ++head) {
      const size_t offset = row * node.width + head * head_size;
      const size_t key_offset = head / heads_per_key * head_size;
      for (size_t p = 0; p < scores.size(); ++p) {
        scores[p] = node.scale * dot(&values_[node.inputs[0]][offset], slot(row, p) + key_offset, head_size);
      }
      const double peak = std::ranges::max(scores);
      double total = 0;
      std::vector<double> mix(head_size);
      for (size_t p = 0; p < scores.size(); ++p) {
        const double share = std::exp(scores[p] - peak);
        const float* value = slot(row, p) + values_offset + key_offset;
        for (size_t i = 0; i < head_size; ++i) mix[i] += share * value[i];
        total += share;
      }
      for (size_t i = 0; i < head_size; ++i) values_[index][offset + i] = mix[i] / total;
    }
  });
}

std::span<float> Interpreter::cache_page(size_t index, uint32_t page) {
  std::vector<float>& stored = caches_[index][page];
  stored.resize(size_t{2} * kPageTokens * graph_.input_width(graph_.nodes[index], 1));
  return stored;
}

void Interpreter::read_page(uint32_t page, uint32_t token_count, float* out) {
  for (size_t index = 0; index < caches_.size(); ++index) {
    if (caches_[index].empty()) continue;
    const std::span<float> stored = cache_page(index, page);
    const size_t half = stored.size() / 2;
    for (const size_t start : {size_t{0}, half})
      out = std::copy_n(&stored[start], half / kPageTokens * token_count, out);
  }
}

void Interpreter::write_page(uint32_t page, uint32_t token_count, const float* in) {
  for (size_t index = 0; index < caches_.size(); ++index) {
    if (caches_[index].empty()) continue;
    const std::span<float> stored = cache_page(index, page);
    const size_t half = stored.size() / 2;
    const size_t count = half / kPageTokens * token_count;
    std::copy_n(in, count, stored.data());
    std::copy_n(in + count, count, &stored[half]);
    in += 2 * count;
  }
}

}  // namespace aprhost::sdk
