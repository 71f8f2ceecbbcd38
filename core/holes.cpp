#include "core/holes.hpp"

#include <algorithm>
#include <cstring>

#include "aprhost/sdk/error.hpp"

namespace aprhost::core {
namespace {

using Bytes = std::span<const std::byte>;

// The smallest hole. BitTorrent's blocks have this size, and other downloaders' are larger.
constexpr uint64_t kHoleBytes = 16 << 10;
// A few bytes of any value or block may be zero.
constexpr uint64_t kChanceZeros = 16;
// How much beside a run of zeros shows what the values there are like.
constexpr uint64_t kNeighbourBytes = 32 << 10;

bool starts_with_zeros(Bytes bytes) {
  constexpr std::byte kZeros[kChanceZeros] = {};
  return std::memcmp(bytes.data(), kZeros, std::min<size_t>(bytes.size(), kChanceZeros)) == 0;
}

template <class Iterator>
uint64_t count_zeros(Iterator first, Iterator last) {
  return std::find_if(first, last, [](std::byte byte) { return byte != std::byte{0}; }) - first;
}
uint64_t leading_zeros(Bytes bytes) { return count_zeros(bytes.begin(), bytes.end()); }
uint64_t trailing_zeros(Bytes bytes) { return count_zeros(bytes.rbegin(), bytes.rend()); }

uint64_t longest_zeros(Bytes bytes) {
  uint64_t longest = 0;
  uint64_t run = 0;
  for (const std::byte byte : bytes) {
    run = byte == std::byte{0} ? run + 1 : 0;
    longest = std::max(longest, run);
  }
  return longest;
}

// Up to `most` bytes of a tensor, after `offset` or before it.
Bytes bytes_beside(const sdk::Tensor& tensor, uint64_t offset, bool after, uint64_t most,
                   std::vector<std::byte>& scratch) {
  const uint64_t count = std::min(most, after ? tensor.byte_count() - offset : offset);
  if (count == 0) return {};
  const uint64_t begin = after ? offset : offset - count;
  const uint64_t first_row = begin / tensor.row_bytes();
  const uint64_t last_row = (begin + count - 1) / tensor.row_bytes();
  return {tensor.rows(first_row, last_row - first_row + 1, scratch) + begin % tensor.row_bytes(), count};
}

}  // namespace

void HoleFinder::check(size_t index, uint64_t first_row, Bytes rows) const {
  const uint64_t base = first_row * tensors_[index].row_bytes();
  // Each run costs a few reads of its row, and a very long row with many legal runs is plainly sparse.
  constexpr uint64_t kMostRunsInRow = 8;
  uint64_t runs_left = kMostRunsInRow * rows.size() / tensors_[index].row_bytes();
  // The rows may hold only one end of a hole, so their first and last bytes are looked at too.
  const uint64_t last = rows.size() - std::min<uint64_t>(rows.size(), kChanceZeros);
  for (uint64_t at = 0, end = 0; end < rows.size(); at = std::min(end + kHoleBytes / 2, last)) {
    end = std::max(end, at + kChanceZeros);
    if (!starts_with_zeros(rows.subspan(at))) continue;
    const uint64_t begin = at - trailing_zeros(rows.first(at));
    end = at + leading_zeros(rows.subspan(at));
    const bool is_inside = begin != 0 && end != rows.size();
    if (is_inside && (end - begin < kHoleBytes || runs_left == 0)) continue;
    runs_left -= is_inside ? 1 : 0;
    judge({index, base + begin}, {index, base + end});
  }
}

void HoleFinder::sample(size_t index) const {
  const sdk::Tensor& tensor = tensors_[index];
  // A model has hundreds of stacks of experts, and each row may be a read from the disk.
  const bool is_large_stack = tensor.shape().size() > 2 && tensor.byte_count() > (8 << 20);
  const uint64_t most_rows = is_large_stack ? 16 : 1024;
  const uint64_t stride =
      std::max(kHoleBytes / 2 / tensor.row_bytes(), (tensor.row_count() - 1) / most_rows + 1);
  std::vector<std::byte> scratch;
  for (uint64_t next = 0; next < tensor.row_count() - 1 + stride; next += stride) {
    const uint64_t row = std::min(next, tensor.row_count() - 1);
    check(index, row, {tensor.rows(row, 1, scratch), tensor.row_bytes()});
  }
}

// There are only zeros between the two places.
void HoleFinder::judge(Place begin, Place end) const {
  {
    const std::lock_guard lock(mutex_);
    const auto known = legal_runs_.lower_bound(end);
    if (known != legal_runs_.end() && known->second <= begin) return;
  }
  begin = follow_zeros(begin, Toward::kStart);
  end = follow_zeros(end, Toward::kEnd);

  uint64_t length = 0;
  std::vector<std::string_view> names;  // Of the tensors that have more than a chance share in the run.
  bool covers_matrix = false;
  bool covers_norm = false;
  for (size_t index = begin.tensor; index <= end.tensor; ++index) {
    const sdk::Tensor& tensor = tensors_[index];
    const uint64_t count =
        (index == end.tensor ? end.offset : tensor.byte_count()) - (index == begin.tensor ? begin.offset : 0);
    length += count;
    if (count >= kChanceZeros) names.push_back(tensor.name());
    if (count == 0 || count != tensor.byte_count()) continue;
    covers_matrix |= tensor.shape().size() > 1;
    covers_norm |= tensor.shape().size() == 1 && !tensor.name().ends_with("bias");
  }
  if (length < kHoleBytes && begin.tensor == end.tensor) return;

  const bool spans_layers = covers_matrix && covers_norm;
  // The zeros that pad an embedding may run on into a layer that starts at zero, but not through the model.
  const bool may_pad = tensors_[begin.tensor].name().find("emb") != std::string::npos &&
                       end != Place{tensors_.size() - 1, tensors_.back().byte_count()};
  if (length >= kHoleBytes && (cuts_values(begin, Toward::kStart, spans_layers && !may_pad) ||
                               cuts_values(end, Toward::kEnd, spans_layers))) {
    sdk::fail(sdk::Status::kCheckFailed, "there is a hole of ", length, " zero bytes ",
              names.size() == 1
                  ? sdk::concat("in tensor '", names.front(), "'")
                  : sdk::concat("from tensor '", names.front(), "' to tensor '", names.back(), "'"),
              ", as an interrupted download or copy leaves; download or copy the file again");
  }
  const std::lock_guard lock(mutex_);
  legal_runs_.emplace(end, begin);
}

HoleFinder::Place HoleFinder::follow_zeros(Place place, Toward direction) const {
  const bool forward = direction == Toward::kEnd;
  std::vector<std::byte> scratch;
  for (;;) {
    const sdk::Tensor& tensor = tensors_[place.tensor];
    const Bytes bytes =
        bytes_beside(tensor, place.offset, forward, std::max(kHoleBytes, tensor.row_bytes()), scratch);
    if (!bytes.empty()) {
      const uint64_t zeros = forward ? leading_zeros(bytes) : trailing_zeros(bytes);
      place.offset = forward ? place.offset + zeros : place.offset - zeros;
      if (zeros != bytes.size()) return place;
    } else if (place.tensor == (forward ? tensors_.size() - 1 : 0)) {
      return place;
    } else {
      place = forward ? Place{place.tensor + 1, 0}
                      : Place{place.tensor - 1, tensors_[place.tensor - 1].byte_count()};
    }
  }
}

// Whether a run of zeros that ends at `edge` takes more of the row there than the values beside it explain. A
// run that covers whole matrices and norms may not even take whole rows, only whole matrices.
bool HoleFinder::cuts_values(Place edge, Toward values, bool spans_layers) const {
  const sdk::Tensor& tensor = tensors_[edge.tensor];
  if (edge.offset == 0 || edge.offset == tensor.byte_count()) return false;
  const bool after = values == Toward::kEnd;
  const size_t rank = tensor.shape().size();
  const uint64_t unit = tensor.row_bytes() * (spans_layers && rank > 1 ? tensor.shape()[rank - 2] : 1);
  const uint64_t taken = (after ? edge.offset : tensor.byte_count() - edge.offset) % unit;
  // A vector has no other rows that could show its padding.
  const bool is_vector = tensor.row_count() == 1;
  if (taken <= (is_vector && !spans_layers ? kHoleBytes : kChanceZeros)) return false;

  std::vector<std::byte> scratch;
  const Bytes beside =
      bytes_beside(tensor, edge.offset, after, std::max(kNeighbourBytes, 2 * tensor.row_bytes()), scratch);
  const bool shows_enough = beside.size() >= (is_vector ? kChanceZeros : tensor.row_bytes());
  if (!shows_enough) return false;

  // Pruning can leave a weak row with a single value, or with a few blocks that are mostly zeros. The gaps
  // among few values also vary more.
  const uint64_t rest = std::min<uint64_t>(unit - taken, beside.size());
  const uint64_t filled =
      rest - std::ranges::count(after ? beside.first(rest) : beside.last(rest), std::byte{0});
  const bool is_dense = 8 * filled >= 7 * rest && filled > std::min(kChanceZeros, unit / 64);
  const bool is_nearly_empty =
      8 * filled < rest ||
      filled <= std::max<uint64_t>(kChanceZeros, uint64_t{4} * tensor.type().block_bytes);
  if (!is_dense && is_nearly_empty) return false;
  return taken > (is_dense ? 2 : 4) * longest_zeros(beside) + kChanceZeros;
}

}  // namespace aprhost::core
