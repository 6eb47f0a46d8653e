#include "io/data/split_records.h"

#include <fmt/core.h>

#include "io/data/data_section.h"
#include "io/files/checksum.h"

namespace tutti {
namespace {

std::string checksum_text(const std::string& text) {
  return fmt::format("#{:016x}", checksum(text));
}

/// A folder or a pattern stands for its files, since those may come and go.
std::string path_of(const Setting& source, const Dataset& dataset) {
  for (const char* key : {"path", "images"}) {
    if (const Setting* given = source.find(key); given != nullptr && !given->is_null())
      return weakly_canonical((given->items().empty() ? *given : given->items().front()).path());
  }
  const FileList files = dataset.files();
  return files.count > 0 ? weakly_canonical(files.path(0)).string() : "";
}

bool names_targets(const Preparation& own) {
  return !target_columns(own).empty() || !own.class_names.empty() || !own.some_labels.empty();
}

/// A regressor records no labels, whatever its data has.
bool have_same_targets(const Preparation& trained, const Preparation& given) {
  return names_targets(trained) && target_columns(trained) == target_columns(given) &&
         trained.class_names == given.class_names &&
         (trained.some_labels.empty() || trained.some_labels == given.some_labels);
}

}  // namespace

SplitRecord record_of_split(const Setting& data, const std::string& fingerprint) {
  return {.content = checksum_text(fingerprint),
          .choice = checksum_text(to_string(data["eval_fraction"]) + to_string(data["split"]))};
}

void require_unseen_split(const Setting& data, const SplitRecord& given,
                          const std::vector<SplitRecord>& earlier, std::string_view model) {
  if (!data["eval"].is_null() || !sets_samples_aside(data)) return;
  const Setting& blamed = data[data["split"].is_null() ? "eval_fraction" : "split"];
  // What the same split takes from the end of a file that has grown was never trained on.
  const bool takes_end = data_formats().traits_of<FormatTraits>(data["train"]).is_token_stream ||
                         (!data["split"].is_null() && data["split"]["by"].is("time"));
  for (const SplitRecord& known : earlier) {
    const bool has_same_choice = known.choice == given.choice;
    if (known.content == given.content && !has_same_choice) {
      blamed.reject(fmt::format(
          "{} was trained on this data with another split or none, so this may set aside samples "
          "that it knows; keep its own fraction and split, or give samples that it has not seen as "
          "data.eval",
          model));
    }
    if (known.content == given.content || (takes_end && has_same_choice) || known.path.empty() ||
        known.path != given.path)
      continue;
    blamed.reject(fmt::format(
        "{} was trained on an earlier version of this data, so this may set aside samples that it "
        "knows; give samples that it has not seen as data.eval or, if all are new, give their file "
        "another name",
        model));
  }
}

std::vector<SplitRecord> checked_splits(const Setting& data, const Dataset& whole,
                                        const Preparation& given,
                                        const std::optional<RecordedPreparation>& recorded) {
  SplitRecord own = record_of_split(data, whole.fingerprint());
  if (const std::string path = path_of(data["train"], whole); !path.empty())
    own.path = checksum_text(path);
  std::vector<SplitRecord> splits;
  if (recorded) splits = recorded->preparation.splits;
  // Arrays' targets have no names, so only the same content shows that they are the same.
  if (recorded && !recorded->keeps_outputs && !have_same_targets(recorded->preparation, given))
    std::erase_if(splits, [&](const SplitRecord& known) {
      return (names_targets(given) && names_targets(recorded->preparation)) ||
             known.content != own.content;
    });
  require_unseen_split(data, own, splits, "the model");
  std::erase(splits, own);
  splits.push_back(std::move(own));
  return splits;
}

}  // namespace tutti
