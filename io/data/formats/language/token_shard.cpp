#include "io/data/formats/language/token_shard.h"

#include <fmt/format.h>

#include <cstring>

#include "core/base/shape.h"
#include "io/files/checksum.h"

namespace tutti {

// NOLINTBEGIN(misc-use-internal-linkage): the JSON library finds these by their types' namespace.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Remark, what, count, first)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ShardSummary, stamp, samples, tokens, targets, longest,
                                   vocabulary, checksum, special_tokens, remarks, faults)
// NOLINTEND(misc-use-internal-linkage)

namespace {

template <typename T>
std::string_view as_chars(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

/// The table is aligned for a reader that maps it.
int64_t table_offset(const ShardSummary& summary) {
  return round_up(summary.tokens * static_cast<int64_t>(sizeof(CachedToken)),
                  alignof(TokenShard::Entry));
}

void write_ending(std::span<const TokenShard::Entry> table, const ShardSummary& summary,
                  const Sink& sink) {
  sink(std::string(table_offset(summary) - (summary.tokens * sizeof(CachedToken)), '\0'));
  sink(as_chars(table));
  const std::string text =
      nlohmann::json(summary).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  const uint64_t length = text.size();
  sink(text);
  sink(as_chars(std::span(&length, 1)));
}

}  // namespace

void ShardSummary::append(const ShardSummary& later) {
  constexpr size_t kMostFaults = 1000;
  samples += later.samples;
  tokens += later.tokens;
  targets += later.targets;
  longest = std::max(longest, later.longest);
  vocabulary = std::max(vocabulary, later.vocabulary);
  checksum = tutti::checksum(fmt::format("{} {}", checksum, later.checksum));
  special_tokens.insert(later.special_tokens.begin(), later.special_tokens.end());
  for (const Remark& remark : later.remarks) {
    tally(remarks, remark.what, remark.first);
    std::ranges::find(remarks, remark.what, &Remark::what)->count += remark.count - 1;
  }
  if (faults.size() < kMostFaults) faults.insert(later.faults.begin(), later.faults.end());
}

std::optional<TokenShard> TokenShard::open(const std::filesystem::path& path,
                                           const std::string& stamp) {
  if (std::error_code absent; !exists(path, absent)) return std::nullopt;
  TokenShard shard;
  shard.file_ = map_data_file(path);
  std::string_view bytes = shard.file_.bytes.view();
  uint64_t length = 0;
  if (bytes.size() < sizeof length) return std::nullopt;
  bytes.remove_suffix(sizeof length);
  std::memcpy(&length, bytes.data() + bytes.size(), sizeof length);
  if (length > bytes.size()) return std::nullopt;
  try {
    shard.summary_ = nlohmann::json::parse(bytes.substr(bytes.size() - length));
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
  const ShardSummary& summary = shard.summary_;
  if (summary.stamp != stamp ||
      table_offset(summary) + (summary.samples * sizeof(Entry)) + length != bytes.size())
    return std::nullopt;
  shard.tokens_ = {reinterpret_cast<const CachedToken*>(bytes.data()),
                   static_cast<size_t>(summary.tokens)};
  shard.table_ = {reinterpret_cast<const Entry*>(bytes.data() + table_offset(summary)),
                  static_cast<size_t>(summary.samples)};
  return shard;
}

void TokenShard::write(const std::filesystem::path& path, const std::string& stamp,
                       const Tokenizer& tokenizer,
                       const std::vector<std::pair<int64_t, EncodedRow>>& rows) {
  ShardSummary summary{stamp};
  std::vector<CachedToken> tokens;
  std::vector<Entry> table;
  const auto add = [&](const Sequence& sequence) {
    for (size_t i = 0; i < sequence.ids.size(); ++i) {
      const int64_t id = sequence.ids[i];
      const bool is_target = i > 0 && sequence.is_target[i];
      tokens.push_back({static_cast<uint32_t>(id), is_target ? 1U : 0U, i == 0 ? 1U : 0U});
      summary.targets += is_target ? 1 : 0;
      summary.vocabulary = std::max(summary.vocabulary, id + 1);
      if (tokenizer.vocabulary().special.contains(id)) summary.special_tokens.insert(id);
    }
  };
  for (const auto& [line, row] : rows) {
    for (const std::string& remark : row.remarks)
      tally(summary.remarks, remark, std::to_string(line));
    if (!row.fault.empty()) {
      summary.faults[line] = row.fault;
      table.push_back({std::ssize(tokens), line});
    }
    for (const std::vector<Sequence>& sample : row.samples) {
      const int64_t first = std::ssize(tokens);
      std::ranges::for_each(sample, add);
      table.push_back({std::ssize(tokens), line});
      summary.longest = std::max(summary.longest, std::ssize(tokens) - first);
    }
  }
  summary.samples = std::ssize(table);
  summary.tokens = std::ssize(tokens);
  summary.checksum = checksum(as_chars<CachedToken>(tokens));
  const auto content = [&](const Sink& sink) {
    sink(as_chars<CachedToken>(tokens));
    write_ending(table, summary, sink);
  };
  write_file_atomically(path, content, Access::owner);
}

void TokenShard::join(const std::filesystem::path& path, const std::string& stamp, int64_t count,
                      const std::function<TokenShard(int64_t)>& part) {
  const auto content = [&](const Sink& sink) {
    ShardSummary summary{stamp};
    std::vector<Entry> table;
    for (int64_t i = 0; i < count; ++i) {
      const TokenShard shard = part(i);
      sink(as_chars(shard.tokens_));
      for (const auto [end, line] : shard.table_) table.push_back({summary.tokens + end, line});
      summary.append(shard.summary_);
    }
    write_ending(table, summary, sink);
  };
  write_file_atomically(path, content, Access::owner);
}

void TokenShard::visit(int64_t sample,
                       const std::function<void(std::span<const CachedToken>)>& look) const {
  const std::span tokens = tokens_.subspan(first_token(sample), length(sample));
  look(tokens);
  file_.require_whole();
  file_.release(first_token(sample) * sizeof(CachedToken), tokens.size_bytes());
}

}  // namespace tutti
