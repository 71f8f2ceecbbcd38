// Registry::load: the only place where a library is opened.
#include <elf.h>

#include <algorithm>
#include <boost/dll/shared_library.hpp>
#include <map>
#include <mutex>

#include "aprhost/abi/backend.h"
#include "aprhost/abi/draft/cost.h"
#include "aprhost/abi/format.h"
#include "aprhost/abi/stage.h"
#include "aprhost/abi/tokenizer.h"
#include "aprhost/sdk/boundary.hpp"
#include "aprhost/sdk/cursor.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/mapped_file.hpp"
#include "aprhost/sdk/sized.hpp"
#include "core/host.hpp"
#include "core/optional_table.hpp"
#include "core/registry.hpp"

namespace aprhost::core {
namespace {

using sdk::fail;
using sdk::Status;

// Never destroyed: a driver's threads and thread-local destructors outlive any moment that we could pick.
struct Loaded {
  std::mutex mutex;
  std::map<std::string, boost::dll::shared_library> libraries;
  std::map<std::pair<const void*, size_t>, std::vector<uint64_t>> padded_tables;
};

// The system's loader maps a library that was cut short, and the process dies when it reads past the end.
void require_whole(const std::string& path) {
  std::shared_ptr<const sdk::MappedFile> file;
  try {
    file = sdk::MappedFile::open(path);
  } catch (const sdk::Error&) {
    return;  // Loading it says why.
  }
  if (!file->content().starts_with(ELFMAG)) fail(Status::kCannotLoad, "not a shared library");
  if (file->size() < sizeof(Elf64_Ehdr) || file->content()[EI_CLASS] != ELFCLASS64) return;
  // Linkers put the section headers last.
  const auto header = sdk::Cursor(file->content()).read<Elf64_Ehdr>();
  const uint64_t bytes = header.e_shoff + uint64_t{header.e_shnum} * header.e_shentsize;
  if (bytes > file->size())
    fail(Status::kCannotLoad, "truncated: it has ", file->size(), " of its ", bytes, " bytes");
}

// The system's own words, out of "load() failed (dlerror system message: WORDS): Bad file descriptor".
std::string_view reason_in(std::string_view message, std::string_view path) {
  constexpr std::string_view kBefore = "system message: ";
  const size_t start = message.find(kBefore);
  if (start == std::string_view::npos) return message;
  message = message.substr(0, message.rfind(')')).substr(start + kBefore.size());
  return message.starts_with(sdk::concat(path, ": ")) ? message.substr(path.size() + 2) : message;
}

aprh_plugin enter(boost::dll::shared_library& library, const std::string& path) {
  if (!library) {
    sdk::debug("loading ", path);
    require_whole(path);
    try {
      library.load(path, boost::dll::load_mode::rtld_now | boost::dll::load_mode::rtld_local);
    } catch (const boost::dll::fs::system_error& error) {
      fail(Status::kCannotLoad, reason_in(error.what(), path));
    }
  }
  if (!library.has("aprh_plugin_entry"))
    fail(Status::kCannotLoad, "not a plugin: it has no aprh_plugin_entry");
  const aprh_plugin* theirs = library.get<decltype(aprh_plugin_entry)>("aprh_plugin_entry")(&host());
  if (theirs == nullptr) fail(Status::kCannotLoad, "the plugin declined this host");
  const aprh_plugin plugin = sdk::complete(theirs);
  if (plugin.abi_version != APRH_ABI_VERSION) {
    fail(Status::kCannotLoad, "built for ABI version ", plugin.abi_version, "; this host has version ",
         APRH_ABI_VERSION);
  }
  if (plugin.query == nullptr) fail(Status::kCannotLoad, "its descriptor lacks 'query'");
  return plugin;
}

// Refuses a table that ends before a function which the ABI does not let it leave out, or has null there.
void require_functions(std::string_view interface, const void* table) {
  const auto need = [&](auto* function, std::string_view name) {
    if (function == nullptr) fail(Status::kCannotLoad, "its table for ", interface, " lacks '", name, "'");
  };
  if (interface == APRH_FORMAT_ID) {
    const auto api = sdk::complete(static_cast<const aprh_format_api*>(table));
    need(api.recognises, "recognises");
    need(api.open, "open");
    need(api.close, "close");
    if (api.writer == nullptr) return;
    need(sdk::complete(api.writer).is_portable, "is_portable");
    need(sdk::complete(api.writer).write, "write");
  } else if (interface == APRH_TOKENIZER_ID) {
    const auto api = sdk::complete(static_cast<const aprh_tokenizer_api*>(table));
    need(api.open, "open");
    need(api.close, "close");
    need(api.encode, "encode");
    need(api.decode, "decode");
  } else if (interface == APRH_BACKEND_ID) {
    const auto api = sdk::complete(static_cast<const aprh_backend_api*>(table));
    need(api.open, "open");
    need(api.close, "close");
    need(api.compile, "compile");
    need(api.destroy, "destroy");
    need(api.step, "step");
  } else if (interface == APRH_COST_ID) {
    need(sdk::complete(static_cast<const aprh_cost_api*>(table)).cost, "cost");
  } else if (interface == APRH_STAGE_ID) {
    const auto api = sdk::complete(static_cast<const aprh_stage_api*>(table));
    need(api.apply, "apply");
    need(api.release, "release");
  } else {
    fail(Status::kCannotLoad, "this host has no use for ", interface);
  }
}

void compare(std::string_view field, std::string_view declared, aprh_str actual) {
  if (declared != sdk::view(actual)) {
    fail(Status::kCannotLoad, "its manifest gives the ", field, " '", declared, "', but the library says '",
         sdk::view(actual), "'");
  }
}

const void* load_table(const PluginManifest& manifest, std::string_view interface, size_t min_bytes,
                       bool is_optional = false) {
  return sdk::with_subject(manifest.library_path, [&] {
    if (!is_optional && std::ranges::count(manifest.interfaces, interface) == 0) {
      fail(Status::kCannotLoad, "its manifest does not list ", interface,
           manifest.interfaces.empty() ? "" : ", only ", sdk::join(manifest.interfaces));
    }
    static auto* const loaded = new Loaded;
    const std::scoped_lock lock(loaded->mutex);
    const aprh_plugin plugin = enter(loaded->libraries[manifest.library_path], manifest.library_path);
    compare("id", manifest.id, plugin.id);
    compare("version", manifest.version, plugin.version);
    compare("kind", manifest.kind, plugin.kind);
    const void* table = plugin.query(sdk::to_abi(interface));
    if (table == nullptr && is_optional) return table;
    if (table == nullptr)
      fail(Status::kCannotLoad, "its manifest lists ", interface, ", but the library lacks it");
    require_functions(interface, table);

    const uint32_t bytes = *static_cast<const uint32_t*>(table);
    if (bytes >= min_bytes) return table;
    std::vector<uint64_t>& padded = loaded->padded_tables[{table, min_bytes}];
    if (padded.empty()) {
      padded.resize(min_bytes / sizeof(uint64_t) + 1);
      std::memcpy(padded.data(), table, bytes);
    }
    return static_cast<const void*>(padded.data());
  });
}

void require_no_tokenizer(const PluginManifest& plugin) {
  if (plugin.kind == "tokenizer") {
    fail(Status::kCheckFailed, "the tokenizer plugin '", plugin.id,
         "' is opened only for a model that matches it");
  }
}

}  // namespace

const void* Registry::load(const PluginManifest& plugin, std::string_view interface, size_t min_bytes) {
  require_no_tokenizer(plugin);
  return load_table(plugin, interface, min_bytes);
}

const void* optional_table(const PluginManifest& plugin, std::string_view interface, size_t min_bytes) {
  require_no_tokenizer(plugin);
  return load_table(plugin, interface, min_bytes, /*is_optional=*/true);
}

const void* Registry::load(const Permit& permit, std::string_view interface, size_t min_bytes) {
  return load_table(permit.plugin(), interface, min_bytes);
}

}  // namespace aprhost::core
