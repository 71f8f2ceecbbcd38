// Formats: what is written comes back, and a file that is cut or damaged does no harm.
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "aprhost/abi/format.h"
#include "aprhost/sdk/mapped_file.hpp"
#include "aprhost/sdk/sized.hpp"
#include "aprhost/sdk/threads.hpp"
#include "libs/conform/containers.hpp"
#include "libs/conform/random.hpp"
#include "libs/conform/suite.hpp"
#include "libs/convert/pieces.hpp"

namespace aprhost::conform {
namespace {

namespace fs = std::filesystem;
using sdk::Container;
using sdk::fail;
using sdk::Status;

constexpr const char* kLateKey = "aprhost.conform";
constexpr uint64_t kMaxSampleBytes = 16 << 20;  // Of a user's file, which is copied hundreds of times.
constexpr uint64_t kMaxModelBytes = 512 << 20;  // Of the tensors of one that is written, which is in memory.

using Files = std::map<std::string, std::string>;  // Content by name; a lone file's name is empty.

// The host's side of one call of `write`.
struct Writing {
  explicit Writing(Container source) : container(std::move(source)), next_rows(container.tensors.size()) {
    container.metadata.set(kLateKey, sdk::Value::of_text("0000"));
  }

  // As the host's hashes do, the late key has its value only when every row has been read.
  void finish_metadata() {
    if (std::ranges::equal(next_rows, container.tensors, {}, {}, &sdk::Tensor::row_count))
      container.metadata.set(kLateKey, sdk::Value::of_text("1a2b"));
  }

  sdk::Tensor watched(size_t index) {
    const sdk::Tensor& tensor = container.tensors[index];
    const auto read = [&tensor, &next = next_rows[index]](uint64_t first, uint64_t count, std::byte* out) {
      if (first != next) fail(Status::kFailed, "it read '", tensor.name(), "' twice or out of order");
      next += count;
      tensor.read(first, count, out);
    };
    return {tensor.name(), tensor.type(), tensor.shape(), {.read = read}};
  }

  void run(const aprh_format_writer& writer, bool folder) {
    Container given = container;
    for (size_t i = 0; i < given.tensors.size(); ++i) given.tensors[i] = watched(i);
    const aprh_format_output output = {
        sizeof output, folder, this,
        [](void* context, aprh_str file, uint64_t offset, aprh_str bytes, aprh_error* error) {
          return sdk::guard(error, [&] {
            auto& self = sdk::unwrap<Writing>(context);
            if (self.write_count++ == self.failing_write) fail(Status::kIoError, "the disk is full");
            std::string& content = self.files[std::string(sdk::view(file))];
            content.resize(std::max(content.size(), offset + bytes.size));
            content.replace(offset, bytes.size, sdk::view(bytes));
          });
        },
        [](void* context, const aprh_entry** abi, uint64_t* count, aprh_error* error) {
          return sdk::guard(error, [&] {
            auto& self = sdk::unwrap<Writing>(context);
            self.finish_metadata();
            self.entries = self.container.metadata.to_abi();
            *abi = self.entries.data();
            *count = self.entries.size();
          });
        }};
    sdk::call(writer.write, sdk::AbiContainer(given).get(), &output);
    container.metadata.set(kLateKey, sdk::Value::of_text("1a2b"));
  }

  Container container;  // After `run`, what the files should hold.
  std::vector<uint64_t> next_rows;
  std::vector<aprh_entry> entries;
  Files files;
  uint64_t write_count = 0;
  uint64_t failing_write = UINT64_MAX;
};

class Codec {
 public:
  explicit Codec(const Subject& subject)
      : subject_(subject), api_(core::Registry::load<aprh_format_api>(subject.plugin, APRH_FORMAT_ID)) {}

  void round_trips(Result& result) const {
    // Several of the pieces in which a writer reads, and a part of one.
    const sdk::Tensor large = Random(4).tensor({1031, 1280}).renamed("sample.large");
    for (const std::string& dialect : dialects()) {
      for (const bool folder : {false, true}) {
        if (folder && writer().folder_readers.size == 0) continue;
        Container container = sample_container(dialect);
        result.expect(round_trip(container, folder), dialect, folder ? " folder" : " file");
        container.tensors.insert(container.tensors.begin() + 1, large);
        result.expect(round_trip(container, folder), dialect, folder ? " folder" : " file", " of 5 MiB");
      }
    }
  }

  void round_trips_model(const core::ModelFile& model, Result& result) const {
    const Container& container = model.container;
    if (std::ranges::count(dialects(), container.dialect) == 0)
      throw Skip{
          sdk::concat(model.path, " is unused: the format does not store the dialect ", container.dialect)};
    if (convert::byte_count(container.tensors) > kMaxModelBytes)
      throw Skip{sdk::concat(model.path, " is unused: its tensors take more than 512 MiB")};
    const auto is_portable = [&](const sdk::Tensor& tensor) {
      return writer().is_portable(sdk::to_abi(tensor.type().name)) != 0;
    };
    for (const bool folder : {false, true}) {
      if (folder && writer().folder_readers.size == 0) continue;
      Writing writing(container);
      try {
        writing.run(writer(), folder);
      } catch (const sdk::Error& error) {
        if (std::ranges::all_of(container.tensors, is_portable)) throw;
        throw Refusal{sdk::concat(model.path, ": ", error.what())};
      }
      result.expect(read_back(writing), model.path, folder ? " as a folder" : " as a file");
    }
  }

  // A type that the format's other readers lack may be refused, but must not be changed.
  void keeps_every_type(Result& result) const {
    Random random(2);
    for (const sdk::TensorType& type : sdk::tensor_types()) {
      Container container = sample_container(dialects().front());
      std::vector<std::byte> bytes(type.bytes(3 * 512));
      for (std::byte& byte : bytes)
        byte = static_cast<std::byte>(random.below(type.name == "bool" ? 2 : 256));
      container.tensors.push_back(sdk::Tensor::owned("sample.typed", type, {3, 512}, std::move(bytes)));
      try {
        Writing(container).run(writer(), false);
      } catch (const sdk::Error& error) {
        if (writer().is_portable(sdk::to_abi(type.name)) != 0) result.expect(error.what(), type.name);
        continue;
      }
      result.expect(round_trip(container, false), type.name);
    }
  }

  void writes_the_same_bytes(Result& result) const {
    const Container container = sample_container(dialects().front());
    std::vector<Files> outputs(4);
    sdk::parallel_for(outputs.size(), outputs.size(),
                      [&](uint64_t i) { outputs[i] = write(container).files; });
    result.expect(unless(std::ranges::count(outputs, write(container).files) == std::ssize(outputs),
                         "one container gave different files"));
  }

  void reports_a_failed_write(Result& result) const {
    const Container container = sample_container(dialects().front());
    const uint64_t count = write(container).write_count;
    for (const uint64_t index : {uint64_t{0}, count / 2, count - 1}) {
      Writing writing(container);
      writing.failing_write = index;
      try {
        writing.run(writer(), false);
        result.expect("it reported success", "write ", index + 1, " of ", count, " failed");
      } catch (const sdk::Error& error) {
        result.expect(unless(error.status() == Status::kIoError, "it lost the status"), error.what());
      }
    }
  }

  void leaves_strangers_alone(Result& result) const {
    for (const std::string& content :
         {std::string(), std::string("<html>Not found</html>\n"), std::string(999, 0)})
      result.expect(unless(!recognises(store({{"", content}})), "it took it for its own"), "a file of ",
                    content.size(), " bytes that is no model");
    result.expect(unless(!recognises(store({{"notes.txt", "a"}})), "it took it for its own"),
                  "a folder of notes");
  }

  void reads_from_many_threads(Result& result) const {
    const std::string path = store({{"", sample_file()}});
    const Container first = open(path);
    expect_stable_rows(first, result);
    std::vector<Fault> faults(4);
    sdk::parallel_for(faults.size(), faults.size(),
                      [&](uint64_t i) { faults[i] = is_same(open(path), first); });
    for (const Fault& fault : faults) result.expect(fault, "opened on another thread");
  }

  // Only padding may be cut off unnoticed.
  void refuses_truncated_files(Result& result) const {
    const std::string content = sample_file();
    const Container whole = open(store({{"", content}}, "whole"));
    for (size_t size = 0; size < content.size();) {
      if (const auto cut = try_open(content.substr(0, size), result)) {
        if (!result.expect(is_same(*cut, whole), "it opened the first ", size, " of ", content.size(),
                           " bytes"))
          return;
      }
      const size_t left = content.size() - size;
      size += size < 64 || left <= 80 ? 1 : std::min(content.size() / 150 + 1, left - 80);
    }
  }

  // The file may open, since few formats can tell; then every tensor must be readable or fail with a reason.
  void survives_damage(Result& result) const {
    const std::string content = sample_file();
    Random random(3);
    for (int round = 0; round < 300; ++round) {
      std::string damaged = content;
      // Tables lie at the ends.
      const size_t distance = random.below(std::min<size_t>(content.size(), round % 4 < 2 ? 128 : 1500));
      damaged[round % 2 == 0 ? distance : content.size() - 1 - distance] ^= 1 + random.below(255);
      const auto opened = try_open(damaged, result);
      if (!opened) continue;
      if (convert::byte_count(opened->tensors) > 1024 * content.size())
        return void(result.expect("it describes tensors that the file cannot hold", "damage ", round));
      Findings().attempt([&] { is_same(*opened, *opened); });
    }
  }

 private:
  aprh_format_writer writer() const {
    if (api_.writer == nullptr) throw Skip{"the format is only read"};
    return sdk::complete(api_.writer);
  }

  std::vector<std::string> dialects() const {
    std::istringstream words{std::string(sdk::view(writer().dialects))};
    std::vector<std::string> names;
    for (std::string word; words >> word;) names.push_back(word);
    if (names.empty()) fail(Status::kCheckFailed, "its writer names no dialect");
    return names;
  }

  Writing write(const Container& container, bool folder = false) const {
    Writing writing(container);
    writing.run(writer(), folder);
    return writing;
  }

  // The name has no extension, as a conversion's draft has none: a format is found from the content.
  std::string store(const Files& files, std::string_view name = "sample") const {
    const fs::path root = fs::path(subject_.scratch_folder) / name;
    fs::remove_all(root);
    for (const auto& [file, content] : files) {
      const fs::path path = file.empty() ? root : root / file;
      fs::create_directories(path.parent_path());
      if (!(std::ofstream(path, std::ios::binary) << content << std::flush))
        fail(Status::kIoError, "cannot write ", path.native());
    }
    return root;
  }

  bool recognises(const std::string& path) const {
    const std::string head(fs::is_directory(path)
                               ? ""
                               : sdk::MappedFile::open(path)->content().substr(0, APRH_FORMAT_HEAD_BYTES));
    return api_.recognises(sdk::to_abi(path), sdk::to_abi(head)) != 0;
  }

  Container open(const std::string& path) const {
    if (!recognises(path)) fail(Status::kMalformed, "it does not recognise its file by the content");
    aprh_format_file* file = nullptr;
    const aprh_container* container = nullptr;
    sdk::call(api_.open, sdk::to_abi(path), &file, &container);
    return Container::from_abi(*container, std::shared_ptr<aprh_format_file>(file, api_.close));
  }

  std::optional<Container> try_open(const std::string& content, Result& result) const {
    const std::string path = store({{"", content}});
    try {
      return open(path);
    } catch (const sdk::Error& error) {
      result.expect(unless(*error.what() != 0, "it refused a file and gave no reason"));
      return std::nullopt;
    }
  }

  Fault round_trip(const Container& container, bool folder) const {
    return read_back(write(container, folder));
  }

  Fault read_back(const Writing& writing) const {
    const std::string path = store(writing.files);
    Fault fault = is_same(open(path), writing.container);
    uint32_t checked = 0;
    if (api_.check != nullptr) sdk::call(api_.check, sdk::to_abi(path), &checked);
    return fault;
  }

  std::string sample_file() const {
    for (const core::ModelFile& model : subject_.models) {
      if (model.format == subject_.plugin.id && api_.writer == nullptr && fs::is_regular_file(model.path) &&
          fs::file_size(model.path) <= kMaxSampleBytes)
        return std::string(sdk::MappedFile::open(model.path)->content());
    }
    if (api_.writer == nullptr) throw Skip{"it needs a --model in this format, of at most 16 MiB"};
    return write(sample_container(dialects().front())).files.at("");
  }

  const Subject& subject_;
  const aprh_format_api& api_;
};

}  // namespace

std::vector<Check> format_checks(const Subject& subject) {
  const auto on_codec = [&](void (Codec::*check)(Result&) const) {
    return [&subject, check](Result& result) { (Codec(subject).*check)(result); };
  };
  std::vector<Check> checks = {{"Loads", [&](Result&) { const Codec loaded(subject); }},
                               {"RoundTrips", on_codec(&Codec::round_trips)},
                               {"KeepsEveryType", on_codec(&Codec::keeps_every_type)},
                               {"WritesTheSameBytes", on_codec(&Codec::writes_the_same_bytes)},
                               {"ReportsAFailedWrite", on_codec(&Codec::reports_a_failed_write)},
                               {"LeavesStrangersAlone", on_codec(&Codec::leaves_strangers_alone)},
                               {"ReadsFromManyThreads", on_codec(&Codec::reads_from_many_threads)},
                               {"RefusesTruncatedFiles", on_codec(&Codec::refuses_truncated_files)},
                               {"SurvivesDamage", on_codec(&Codec::survives_damage)}};
  for (size_t i = 0; i < subject.models.size(); ++i) {
    checks.push_back({sdk::concat("RoundTripsModel", i + 1), [&subject, i](Result& result) {
                        Codec(subject).round_trips_model(subject.models[i], result);
                      }});
  }
  return checks;
}

}  // namespace aprhost::conform
