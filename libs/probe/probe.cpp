#include "libs/probe/probe.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <mutex>
#include <set>

#include "aprhost/sdk/cache_file.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/probe/circumstances.hpp"
#include "libs/probe/helper.hpp"

namespace aprhost::probe {
namespace {

namespace fs = std::filesystem;
using Kind = Verdict::Kind;

// A crash, a hang or a refusal may have had a cause that passes.
constexpr std::chrono::hours kDoubtfulVerdictLife(24);

struct Settings {
  Settings() {
    const auto variable = [](const char* name, std::string_view otherwise) {
      const char* given = std::getenv(name);
      return given != nullptr && *given != 0 ? given : otherwise;
    };
    const std::string_view mode = variable("APRHOST_PROBE", "on");
    is_off = mode == "off";
    forgets = mode == "again";
    if (!is_off && !forgets && mode != "on")
      sdk::fail(sdk::Status::kBadArgument, "APRHOST_PROBE is '", sdk::printable(mode),
                "'; expected on, off or again");
    const std::string_view limit = variable("APRHOST_PROBE_SECONDS", "30");
    const auto parsed = std::from_chars(limit.begin(), limit.end(), seconds);
    if (parsed.ec != std::errc() || parsed.ptr != limit.end() || seconds == 0) {
      sdk::fail(sdk::Status::kBadArgument, "APRHOST_PROBE_SECONDS is '", sdk::printable(limit),
                "'; expected a positive integer");
    }
  }

  bool is_off = false;
  bool forgets = false;
  uint32_t seconds = 0;
};

// The backends that this process has been allowed to use.
class Admitted {
 public:
  static void add(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    names_.insert(name);
  }
  static bool has(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    return names_.contains(name);
  }

 private:
  static inline std::mutex mutex_;
  static inline std::set<std::string> names_;
};

std::optional<Verdict> recall(const sdk::CacheFile& file, bool is_needed) {
  const std::string text = file.read().value_or("");
  if (text.empty()) return std::nullopt;
  const Verdict verdict = Verdict::from_text(text);
  if (verdict.kind == Kind::kPassed || verdict.kind == Kind::kFailed) return verdict;
  std::error_code ignored;
  const auto age = fs::file_time_type::clock::now() - fs::last_write_time(file.path(), ignored);
  if (ignored || std::chrono::abs(age) > kDoubtfulVerdictLife) return std::nullopt;
  return verdict.kind == Kind::kBroke && is_needed ? std::nullopt : std::optional(verdict);
}

Verdict judge(const core::Registry& registry, Task task, const Entrant& entrant) {
  const Settings settings;
  if (settings.is_off) return {};
  task.backend = entrant.name;
  task.reproducible = entrant.reproducible;
  task.maps_weights = entrant.maps_weights;
  if (task.kind == Task::Kind::kRace) task.thread_count = entrant.thread_count;  // No result depends on it.
  std::vector plugins = {&core::find_backend(registry, entrant.name)};
  if (task.kind == Task::Kind::kRace) plugins.push_back(&core::find_backend(registry, "cpu"));
  std::string key = circumstances() + encode(task);
  if (entrant.device) key += sdk::concat(entrant.device->description, '\n', entrant.device->driver, '\n');
  std::vector<std::string> folders;
  for (const core::PluginManifest* plugin : plugins) {
    key += identity_of(*plugin);
    // Of two plugins with one id, the helper takes the first.
    folders.insert(plugin->added ? folders.begin() : folders.end(), fs::absolute(plugin->path).parent_path());
  }
  const sdk::CacheFile file("probe", std::move(key));
  if (std::optional<Verdict> known = settings.forgets ? std::nullopt : recall(file, entrant.is_needed))
    return *known;

  task.thread_count = entrant.thread_count;
  const auto start = std::chrono::steady_clock::now();
  std::optional<Verdict> verdict = perform_in_helper(task, folders, std::chrono::seconds(settings.seconds));
  // A card may admit only one process, and this one may have it.
  if (!verdict || (verdict->kind == Kind::kUnavailable && Admitted::has(entrant.name))) {
    sdk::debug("probe: no helper can try ", entrant.name, ", so this process does");
    verdict = perform(registry, task, [](std::string_view) {});
  }
  sdk::debug("probe: ", task.kind == Task::Kind::kList ? "listed the devices of " : "tried ", entrant.name,
             " in ", (std::chrono::steady_clock::now() - start) / std::chrono::milliseconds(1), " ms",
             verdict->reason.empty() ? "" : ": ", verdict->reason);
  if (verdict->kind != Kind::kUnavailable) file.write(verdict->text());
  return *verdict;
}

void require_passed(const Verdict& verdict, const std::string& name) {
  if (verdict.kind == Kind::kUnavailable) sdk::fail(sdk::Status::kBackendUnavailable, verdict.reason);
  if (verdict.kind == Kind::kFailed || verdict.kind == Kind::kBroke)
    throw Failure(sdk::concat("backend '", name, "' failed its probe: ", verdict.reason,
                              " (APRHOST_PROBE=again repeats it)"));
}

}  // namespace

void check_settings() { Settings(); }

std::vector<sdk::Device> list_devices(const core::Registry& registry, const core::PluginManifest& plugin,
                                      bool is_needed) {
  require_passed(judge(registry, {.kind = Task::Kind::kList}, {.name = plugin.id, .is_needed = is_needed}),
                 plugin.id);
  return core::list_devices(plugin);
}

void require_right(const core::Registry& registry, const Entrant& entrant, const sdk::Graph& model) {
  const core::PluginManifest& plugin = core::find_backend(registry, entrant.name);
  if (plugin.id == "reference" || Settings().is_off) return;
  Entrant listed = entrant;
  try {
    for (const sdk::Device& device :
         listed.device ? std::vector<sdk::Device>() : list_devices(registry, plugin, entrant.is_needed)) {
      if (!listed.device || entrant.name == sdk::concat(plugin.id, ':', device.name)) listed.device = device;
    }
  } catch (const Failure&) {
    throw;
  } catch (const sdk::Error& error) {
    sdk::debug("probe: ", plugin.id, " lists no device: ", error.what());  // Opening one says why.
  }
  const Verdict verdict =
      judge(registry, {.kind = Task::Kind::kCompare, .sketches = sketches_of(model)}, listed);
  require_passed(verdict, entrant.name);
  if (verdict.kind == Kind::kRefused && !entrant.may_go_unchecked) {
    sdk::fail(sdk::Status::kBackendUnavailable, "backend '", entrant.name,
              "' cannot be probed, so it runs only if you name it: ", verdict.reason);
  }
  Admitted::add(entrant.name);
}

void require_faster_than_cpu(const core::Registry& registry, const Entrant& entrant,
                             const sdk::Graph& model) {
  const Verdict verdict = judge(registry, {.kind = Task::Kind::kRace, .course = course_for(model)}, entrant);
  if (verdict.kind == Kind::kFailed)
    sdk::fail(sdk::Status::kBackendUnavailable, entrant.name, " is an integrated GPU, and ", verdict.reason);
  require_passed(verdict, entrant.name);
}

}  // namespace aprhost::probe
