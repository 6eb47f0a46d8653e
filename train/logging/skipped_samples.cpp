#include "train/logging/skipped_samples.h"

#include <fmt/format.h>

#include <algorithm>

#include "dist/agreement.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

void add_lines(std::string_view text, std::set<std::string>& lines) {
  while (!text.empty()) lines.emplace(take_line(text));
}

}  // namespace

std::set<std::string> gather_skipped(Communicator& communicator,
                                     const std::vector<const Pipeline*>& pipelines) {
  std::string own;
  for (const Pipeline* pipeline : pipelines) {
    for (auto [sample, fault] : pipeline->skipped()) {
      std::ranges::replace_if(fault, [](char c) { return c == '\n' || c == '\r'; }, ' ');
      own += fault + '\n';
    }
  }
  std::set<std::string> lines;
  for (const std::string& text : all_gather(communicator, own)) add_lines(text, lines);
  return lines;
}

int64_t record_skipped(const std::vector<const Pipeline*>& pipelines, const RunFolder& folder,
                       Communicator& communicator, Reporter& reporter) {
  const std::set<std::string> met = gather_skipped(communicator, pipelines);
  std::set<std::string> listed;
  together(communicator, [&] {
    if (communicator.rank() > 0) return;
    const std::filesystem::path file = folder.skipped_samples();
    if (exists(file)) add_lines(read_file(file), listed);
    const auto news = std::ranges::find_if(met, [&](auto& line) { return !listed.contains(line); });
    if (news == met.end()) return;
    listed.insert(met.begin(), met.end());
    write_file_atomically(file, fmt::format("{}\n", fmt::join(listed, "\n")));
    reporter.warn(fmt::format("skipped {} bad sample{} so far, which {} lists, such as {}",
                              listed.size(), listed.size() == 1 ? "" : "s", shown(file), *news));
  });
  return std::ssize(listed);
}

}  // namespace tutti
