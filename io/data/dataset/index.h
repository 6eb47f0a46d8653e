#pragma once

// Indexes for random access to a dataset's files, cached in the run folder as data.index.

#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/options/setting.h"
#include "io/data/dataset/remarks.h"

#pragma GCC visibility push(default)
namespace tutti {

/// What a format finds by going through its files once, so that it can then read any sample
/// directly. What each part means is the format's own affair.
struct Index {
  std::vector<std::vector<int64_t>> columns;
  std::string text;
  Setting facts;
  Remarks remarks;
};

/// A job's indexes by name. One rank makes them, hands them to the others, and keeps them for when
/// the run resumes.
class Indexes {
 public:
  enum class Duty : bool { make, await };
  /// What a rank that awaits an index throws when it needs it.
  struct Awaited : std::exception {};

  /// Starts from what `serialize` gave, unless that is damaged or of another version.
  explicit Indexes(Duty duty = Duty::make, std::string_view serialized = {});

  /// The `stamp` changes with whatever the index depends on. Only the rank that makes indexes asks
  /// for it, since another host's copy of the files has other times.
  std::shared_ptr<const Index> get(const std::string& name, const std::function<uint64_t()>& stamp,
                                   const std::function<Index()>& make);
  /// The one of that name, whatever its stamp, or null.
  std::shared_ptr<const Index> find(const std::string& name) const;
  /// The `Preparation::version` that the job's data is read under, once that is settled.
  std::optional<int> preparation_version() const { return preparation_version_; }
  void set_preparation_version(int version) { preparation_version_ = version; }
  bool empty() const { return entries_.empty(); }
  std::string serialize() const;

 private:
  struct Entry {
    uint64_t stamp = 0;
    std::shared_ptr<const Index> index;
  };

  Duty duty_;
  std::optional<int> preparation_version_;
  std::map<std::string, Entry> entries_;
};

}  // namespace tutti
#pragma GCC visibility pop
