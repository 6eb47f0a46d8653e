#pragma once

// The tokenised rows of one file, or of a block of it, as the cache holds them: the tokens, a table
// of the samples, a summary in JSON, and that summary's length.

#include <map>
#include <set>

#include "io/data/dataset/remarks.h"
#include "io/data/text/chat_tokenizer.h"
#include "io/files/mapped_file.h"

namespace tutti {

/// A token's id, and two flags.
struct CachedToken {
  uint32_t id : 30;
  uint32_t is_target : 1;
  uint32_t is_first : 1;  ///< Of a sequence.
};

/// What a row has become. It may be no sample at all, or several.
struct EncodedRow {
  std::vector<std::vector<Sequence>> samples;
  std::vector<std::string> remarks;
  std::string fault;  ///< A bad row is one sample, without tokens.
};

struct ShardSummary {
  std::string stamp;  ///< Of the file that it was made from.
  int64_t samples = 0;
  int64_t tokens = 0;
  int64_t targets = 0;
  int64_t longest = 0;     ///< Of the samples.
  int64_t vocabulary = 0;  ///< One more than the greatest id.
  uint64_t checksum = 0;
  std::set<int64_t> special_tokens;       ///< Those that occur.
  Remarks remarks;                        ///< Whose places are the numbers of lines.
  std::map<int64_t, std::string> faults;  ///< Of the first few bad rows, by line.

  /// Adds those of later rows.
  void append(const ShardSummary& later);
};

class TokenShard {
 public:
  struct Entry {
    int64_t end;  ///< Among the tokens.
    int64_t line;
  };

  /// Nothing unless the file is there and whole, and has that stamp.
  static std::optional<TokenShard> open(const std::filesystem::path& path,
                                        const std::string& stamp);
  /// Writes rows, each with its line.
  static void write(const std::filesystem::path& path, const std::string& stamp,
                    const Tokenizer& tokenizer,
                    const std::vector<std::pair<int64_t, EncodedRow>>& rows);
  /// Writes the shards in so many files as one.
  static void join(const std::filesystem::path& path, const std::string& stamp, int64_t count,
                   const std::function<TokenShard(int64_t)>& part);

  const ShardSummary& summary() const { return summary_; }
  int64_t line(int64_t sample) const { return table_[sample].line; }
  int64_t first_token(int64_t sample) const { return sample == 0 ? 0 : table_[sample - 1].end; }
  int64_t length(int64_t sample) const { return table_[sample].end - first_token(sample); }
  /// Shows a sample's tokens. They do not stay among the process's memory.
  void visit(int64_t sample, const std::function<void(std::span<const CachedToken>)>& look) const;

 private:
  MappedFile file_;
  ShardSummary summary_;
  std::span<const CachedToken> tokens_;
  std::span<const Entry> table_;
};

}  // namespace tutti
