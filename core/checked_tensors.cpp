#include "core/checked_tensors.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "aprhost/sdk/entries.hpp"
#include "aprhost/sdk/error.hpp"
#include "core/holes.hpp"
#include "core/tensor_hashes.hpp"

namespace aprhost::core {
namespace {

class CheckingReader {
 public:
  CheckingReader(std::string path, const sdk::Container& container)
      : path_(std::move(path)), holes_(container.tensors), states_(container.tensors.size()) {
    try {
      hashes_ = stored_hashes(container);
    } catch (const sdk::Error& error) {
      entry_problem_ = error.what();  // The file still opens, so that `validate` can report on the rest.
    }
  }

  const sdk::Tensor& tensor(size_t index) const { return holes_.tensors()[index]; }

  void read(size_t index, uint64_t first_row, uint64_t row_count, std::byte* out) {
    if (!entry_problem_.empty()) refuse(entry_problem_);
    State& state = states_[index];
    if (!state.is_checked) {
      const bool is_lookup = row_count == 1 && tensor(index).row_count() > 1;
      const std::lock_guard lock(state.mutex);
      if (hashes_) {
        if (!is_lookup && first_row == state.hashed_rows) return read_and_hash(index, row_count, out);
        hash_the_rest(index);
      } else if (is_lookup && !state.is_checked) {
        // Few of a table's rows are ever read, and a hole among the others must not wait for its token.
        find_holes([&] { holes_.sample(index); });
        state.is_checked = true;
      }
    }
    read_and_scan(index, first_row, row_count, out);
  }

  sdk::MappedRows locate(size_t index, uint64_t first_row, bool will_read) {
    if (will_read && !entry_problem_.empty()) refuse(entry_problem_);
    if (will_read && hashes_ && !states_[index].is_checked) {
      const std::lock_guard lock(states_[index].mutex);
      hash_the_rest(index);
    }
    return tensor(index).locate(first_row, will_read);
  }

 private:
  struct State {
    std::atomic<bool> is_checked = false;
    std::mutex mutex;
    std::optional<sdk::Hasher> hasher;
    uint64_t hashed_rows = 0;
  };

  [[noreturn]] void refuse(std::string_view problem) const {
    sdk::fail(sdk::Status::kCheckFailed, path_, ": ", problem);
  }

  template <class Search>
  void find_holes(const Search& search) const {
    try {
      search();
    } catch (const sdk::Error& error) {
      if (error.status() != sdk::Status::kCheckFailed) throw;  // It names its file.
      refuse(error.what());
    }
  }

  void read_and_scan(size_t index, uint64_t first_row, uint64_t row_count, std::byte* out) const {
    tensor(index).read(first_row, row_count, out);
    find_holes([&] { holes_.check(index, first_row, {out, row_count * tensor(index).row_bytes()}); });
  }

  // These three need the state's lock.
  void read_and_hash(size_t index, uint64_t row_count, std::byte* out) {
    State& state = states_[index];
    read_and_scan(index, state.hashed_rows, row_count, out);
    if (!state.hasher) state.hasher.emplace();
    state.hasher->add({reinterpret_cast<const char*>(out), row_count * tensor(index).row_bytes()});
    state.hashed_rows += row_count;
    if (state.hashed_rows != tensor(index).row_count()) return;
    state.is_checked = state.hasher->hex() == (*hashes_)[index];
    state.hasher.reset();
    require_match(index);
  }

  void hash_the_rest(size_t index) {
    constexpr uint64_t kPieceBytes = 256 << 10;
    const sdk::Tensor& source = tensor(index);
    const uint64_t piece_rows = std::max<uint64_t>(kPieceBytes / source.row_bytes(), 1);
    std::vector<std::byte> piece;
    while (const uint64_t count = std::min(piece_rows, source.row_count() - states_[index].hashed_rows)) {
      piece.resize(count * source.row_bytes());
      read_and_hash(index, count, piece.data());
    }
    require_match(index);
  }

  void require_match(size_t index) const {
    if (states_[index].is_checked) return;
    refuse(
        sdk::concat("tensor '", tensor(index).name(),
                    "' does not match its hash: the bytes have changed since the file was written. Download "
                    "or convert it again; or, if it was edited on purpose, remove the metadata key ",
                    kHashesKey));
  }

  std::string path_;
  HoleFinder holes_;
  std::vector<State> states_;
  std::optional<std::vector<std::string>> hashes_;
  std::string entry_problem_;
};

}  // namespace

std::vector<sdk::Tensor> checked_tensors(const std::string& path, const sdk::Container& container) {
  const auto reader = std::make_shared<CheckingReader>(path, container);
  std::vector<sdk::Tensor> tensors;
  for (const sdk::Tensor& tensor : container.tensors) {
    const size_t index = tensors.size();
    tensors.emplace_back(
        tensor.name(), tensor.type(), tensor.shape(),
        sdk::TensorSource{
            .read = std::bind_front(&CheckingReader::read, reader, index),
            .evict = [reader, index](uint64_t first,
                                     uint64_t count) { reader->tensor(index).evict(first, count); },
            .locate = std::bind_front(&CheckingReader::locate, reader, index)});
  }
  return tensors;
}

}  // namespace aprhost::core
