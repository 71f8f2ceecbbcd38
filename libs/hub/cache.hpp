// One repository's folder in the Hugging Face cache, which huggingface_hub and other tools share:
//
//   blobs/HASH              a file's content
//   snapshots/COMMIT/NAME   a link to its blob, or the file itself where there are no links
//   refs/REVISION           the commit that a branch or tag was last seen at
//   .no_exist/COMMIT/NAME   an empty file: the commit has no NAME
//   trees/COMMIT.json       the commit's files, as huggingface_hub records them
//   .aprhost/COMMIT         the same, one name a line. With a file in trees/, huggingface_hub would refuse a
//                           snapshot offline for lacking files that no model needs.
#pragma once

#include <optional>
#include <set>
#include <string>

namespace aprhost::hub {

// All arguments are safe names. Every change is a rename, so other processes never see half of one.
class Cache {
 public:
  Cache(const std::string& root, const std::string& repository);

  std::string blob_path(const std::string& hash) const;
  std::string lock_path(const std::string& hash) const;
  // An empty name gives the snapshot's folder.
  std::string file_path(const std::string& commit, const std::string& name) const;

  std::optional<std::string> commit_of(const std::string& revision) const;
  // The files that can be read now.
  std::set<std::string> stored_files(const std::string& commit) const;
  // All files of the commit, stored or not, if they were recorded.
  std::optional<std::set<std::string>> listing(const std::string& commit) const;
  bool is_known_absent(const std::string& commit, const std::string& name) const;

  // Makes the folders for blobs, snapshots and locks.
  void prepare() const;
  // False if no link can be made there.
  bool link(const std::string& commit, const std::string& name, const std::string& hash) const;
  // Copies or moves the file at `source` into the snapshot.
  void put(const std::string& commit, const std::string& name, const std::string& source, bool move) const;
  void record_commit(const std::string& revision, const std::string& commit) const;
  void record_listing(const std::string& commit, const std::set<std::string>& names) const;
  void record_absent(const std::string& commit, const std::string& name) const;
  // Removes a false record, which huggingface_hub would believe even with the file in the snapshot.
  void forget_absence(const std::string& commit, const std::string& name) const;

 private:
  std::string absence_path(const std::string& commit, const std::string& name) const;

  std::string folder_;
  std::string locks_;
};

}  // namespace aprhost::hub
