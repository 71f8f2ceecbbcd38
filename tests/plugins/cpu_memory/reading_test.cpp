// Which weights stay in their file, what is asked of the disk for them, and what happens when the file fails.
#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <random>
#include <set>
#include <utility>

#include "aprhost/sdk/mapped_file.hpp"
#include "plugins/backends/cpu/weights/mapped_weights.hpp"
#include "plugins/backends/cpu/weights/residency.hpp"
#include "tests/support/support.hpp"

namespace {

std::set<uintptr_t> requested_pages;
std::set<uintptr_t> huge_pages;
long blocks_read = 0;

uintptr_t page_of(const void* address) {
  return reinterpret_cast<uintptr_t>(address) / ::sysconf(_SC_PAGESIZE);
}

std::set<uintptr_t> pages_of(const void* start, size_t bytes) {
  std::set<uintptr_t> pages;
  for (uintptr_t page = page_of(start); page <= page_of(static_cast<const char*>(start) + bytes - 1); ++page)
    pages.insert(page);
  return pages;
}

}  // namespace

// The linker sends this program's calls here.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" int __wrap_madvise(void* start, size_t bytes, int advice) {
  if (advice == MADV_WILLNEED) requested_pages.merge(pages_of(start, bytes));
  if (advice == MADV_HUGEPAGE) huge_pages.merge(pages_of(start, bytes));
  return 0;
}

extern "C" int __wrap_getrusage(int, rusage* usage) {
  usage->ru_inblock = blocks_read;
  return 0;
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace aprhost::cpu {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

constexpr size_t kMiB = 1 << 20;

TEST(Residency, PacksNearlyAllThatFitsAndLeavesPageCache) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<WeightClaim> claims(20 + random() % 200);
    size_t total = 0;
    size_t unmappable = 0;
    for (WeightClaim& claim : claims) {
      claim = {.bytes = (1 + random() % 30) * kMiB, .can_be_mapped = random() % 50 != 0, .is_experts = false};
      total += claim.bytes;
      if (!claim.can_be_mapped) unmappable += claim.bytes;
    }
    const size_t room = unmappable + (total - unmappable) / 100 * (1 + random() % 99);
    const std::vector<bool> is_mapped = choose_residency(claims, room, false);
    size_t packed = 0;
    for (size_t i = 0; i < claims.size(); ++i) {
      ASSERT_TRUE(claims[i].can_be_mapped || !is_mapped[i]);
      if (!is_mapped[i]) packed += claims[i].bytes;
    }
    ASSERT_LE(packed + (room - unmappable) / 16, room);
    ASSERT_LE(room - packed, std::max(room / 16, 32 * kMiB) + 30 * kMiB);
    ASSERT_THAT(choose_residency(claims, total, false), testing::Each(false));
  }
}

TEST(Residency, PacksDenseMatricesButNoExpertsAndLeavesThoseALayersRoom) {
  std::vector<WeightClaim> claims(80, {10 * kMiB, true, false});
  for (size_t i = 0; i < claims.size(); i += 2) claims[i] = {100 * kMiB, true, true};
  const std::vector<bool> is_mapped = choose_residency(claims, 4000 * kMiB, false);
  for (size_t i = 0; i < claims.size(); ++i) EXPECT_EQ(is_mapped[i], claims[i].is_experts);

  const std::vector<bool> crowded = choose_residency(claims, 600 * kMiB, false);
  EXPECT_EQ(std::count(crowded.begin(), crowded.end(), false), 30);
  EXPECT_FALSE(crowded.back());
}

class MappedFileReading : public testing::Test {
 protected:
  static constexpr size_t kRowValues = 1000;

  // Its first tensor starts past the head, of which a mapped file keeps a copy.
  void open(size_t bytes) {
    path_ = folder_.write("weights", std::string(next_offset_ + bytes, 'x'));
    file_ = sdk::MappedFile::open(path_);
  }

  const MappedTensor& add(sdk::Shape shape) {
    shape.push_back(kRowValues);
    tensors_.push_back(sdk::Tensor::mapped("w", sdk::tensor_type("f32"), shape, file_, next_offset_));
    next_offset_ += tensors_.back().byte_count();
    return *weights_.add(tensors_.back(), find_runs(tensors_.back()));
  }

  static std::set<uintptr_t> take_requests() { return std::exchange(requested_pages, {}); }

  test::TemporaryFolder folder_;
  std::string path_;
  std::shared_ptr<const sdk::MappedFile> file_;
  size_t next_offset_ = 100'000;
  std::deque<sdk::Tensor> tensors_;
  MappedWeights weights_;
};

TEST_F(MappedFileReading, AsksForAChosenExpertAloneAndAgainOnlyAfterTheDiskWasRead) {
  constexpr size_t kExpertBytes = 100 * kRowValues * sizeof(float);
  open(5 * kExpertBytes);
  const MappedTensor& stack = add({5, 100});
  weights_.load(1);
  EXPECT_THAT(take_requests(), IsEmpty());
  const auto step = [&] {
    stack.prefetch(2);
    stack.announce(2, 0, stack.panel_count());
    weights_.finish_step();
    return take_requests();
  };
  const std::set<uintptr_t> expert = pages_of(tensors_[0].data() + 2 * kExpertBytes, kExpertBytes);
  EXPECT_EQ(step(), expert);
  ++blocks_read;
  EXPECT_THAT(step(), IsEmpty());
  EXPECT_EQ(step(), expert);
  EXPECT_THAT(step(), IsEmpty());
}

TEST_F(MappedFileReading, AsksForLargeReadsOfDenseMatricesOnly) {
  open(500 * kRowValues * sizeof(float));
  add({3, 100});
  add({200});
  huge_pages.clear();
  weights_.load(1);
  EXPECT_EQ(huge_pages, pages_of(tensors_[1].data(), tensors_[1].byte_count()));
}

TEST_F(MappedFileReading, ATruncatedFileReadsAsZerosAndFailsEveryLaterStep) {
  open(64 * kRowValues * sizeof(float));
  const MappedTensor& matrix = add({64});
  weights_.load(1);
  const volatile std::byte* weight = matrix.panel(0, 3).first;
  EXPECT_EQ(std::byte{*weight}, std::byte{'x'});
  weights_.finish_step();
  std::filesystem::resize_file(path_, 0);
  EXPECT_EQ(std::byte{*weight}, std::byte{0});
  for (int i = 0; i < 2; ++i)
    EXPECT_THAT(test::error_of([&] { weights_.finish_step(); }),
                HasSubstr(path_ + " has changed since it was opened"));
}

TEST_F(MappedFileReading, APageThatWasLostOnceFailsTheStepThoughTheFileIsWholeAgain) {
  open(64 * kRowValues * sizeof(float));
  const MappedTensor& matrix = add({64});
  weights_.load(1);
  const auto time = std::filesystem::last_write_time(path_);
  std::filesystem::resize_file(path_, 0);
  EXPECT_EQ(std::byte{*static_cast<const volatile std::byte*>(matrix.panel(0, 3).first)}, std::byte{0});
  folder_.write("weights", std::string(file_->size(), 'x'));
  std::filesystem::last_write_time(path_, time);
  EXPECT_THAT(test::error_of([&] { weights_.finish_step(); }), HasSubstr("could not be read"));
}

TEST_F(MappedFileReading, OtherBusErrorsStillEndTheProcess) {
  open(16 * kRowValues * sizeof(float));
  add({16});
  weights_.load(1);
  const auto unguarded = sdk::MappedFile::open(path_);
  std::filesystem::resize_file(path_, 0);
  EXPECT_DEATH(std::exit(*static_cast<const volatile char*>(&unguarded->content().back()) & 0), "");
  EXPECT_DEATH(std::raise(SIGBUS), "");
}

// Installs a program's own handler, and then the guard's.
void raise_behind_guard(const struct sigaction& action) {
  ::sigaction(SIGBUS, &action, nullptr);
  const auto file = sdk::MappedFile::open("/proc/self/exe");
  file->mapping(true);
  std::raise(SIGBUS);
}

TEST(EarlierHandler, GetsOtherBusErrorsAsItAskedForThem) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, which has no guard yet.
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int, siginfo_t* info, void*) { ::_exit(info->si_signo == SIGBUS ? 42 : 1); };
  EXPECT_EXIT(raise_behind_guard(action), testing::ExitedWithCode(42), "");

  // A crash reporter, which wants one call and then the default.
  action.sa_flags = static_cast<int>(SA_RESETHAND);
  action.sa_handler = [](int number) {
    static volatile std::sig_atomic_t was_called = 0;
    if (was_called != 0 || ::write(STDERR_FILENO, "report", 6) != 6) ::_exit(1);
    was_called = 1;
    std::raise(number);
  };
  EXPECT_EXIT(raise_behind_guard(action), testing::KilledBySignal(SIGBUS), "report");
}

}  // namespace
}  // namespace aprhost::cpu
