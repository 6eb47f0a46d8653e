#include "train/tasks/untrained_tokens.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/ops/ops.h"

namespace tutti {
namespace {

/// Tells the rows of a table that have not moved from where they were put: at zero, at the mean of
/// the others, or wherever all the tokens that never occur have drifted together.
class RowJudge {
 public:
  explicit RowJudge(const Variable& table) : table_(table.lazy().cast(DType::float32)) {
    constexpr int64_t kMostSampled = 1024;
    const int64_t rows = table_.shape()[0];
    Tensors sampled;
    for (int64_t i = 0; i < rows; i += ceil_div(rows, kMostSampled)) sampled.push_back(row(i));
    const Tensor all = stack(sampled);
    mean_ = mean(all, {0});
    spread_ = std::sqrt(mean(square(all - mean_)).item().real());
  }

  bool is_untrained(int64_t token, const TokenIds& rare) const {
    constexpr double kNear = 0.08;
    const Tensor own = row(token);
    const auto is_at = [&](const Tensor& place) {
      return std::sqrt(mean(square(own - place)).item().real()) < kNear * spread_;
    };
    return is_at(zeros(own.type())) || is_at(mean_) ||
           std::ranges::any_of(rare,
                               [&](int64_t other) { return other != token && is_at(row(other)); });
  }

 private:
  Tensor row(int64_t token) const {
    return table_.read(token * table_.shape()[1], table_.shape()[1]);
  }

  LazyTensor table_;
  Tensor mean_;
  double spread_;
};

}  // namespace

void require_trained_tokens(const Decoder& model, const ChatTokenizer& tokenizer,
                            const Setting& settings) {
  const Setting& description = tokenizer.description();
  const auto& special = tokenizer.tokenizer().vocabulary().special;
  constexpr size_t kMostCompared = 64;
  TokenIds rare{model.vocabulary() - 1};
  for (auto token = special.rbegin(); token != special.rend() && rare.size() < kMostCompared;
       ++token) {
    if (token->first < model.vocabulary()) rare.push_back(token->first);
  }
  // Pretraining has met the tokens around a document, and a model with a template has met that
  // one's.
  const TokenIds framing =
      description["has_own_template"].flag() ? TokenIds() : tokenizer.encode_document("").ids;
  const auto is_foreign = [&](int64_t id) {
    return !framing.empty() && std::ranges::count(framing, id) == 0;
  };
  const TokenIds stops = tokenizer.stop_tokens();
  for (const Variable& table : {model.embedding(), model.output_weight()}) {
    if (!table.is_frozen()) continue;
    const RowJudge judge(table);
    for (const int64_t id : description["special_tokens"].integers()) {
      // An output row matters only for what is predicted, and a start token never is. A padding
      // token's embedding stays zero by design.
      const bool is_stop = std::ranges::count(stops, id) > 0;
      const Setting* padding = model.config().find("pad_token_id");
      const bool is_output = table == model.output_weight();
      const bool is_exempt =
          is_output ? !is_stop : padding != nullptr && padding->is(std::to_string(id));
      if (!is_foreign(id) && (is_exempt || !judge.is_untrained(id, rare))) continue;
      const std::string rows = model.embedding() == model.output_weight()
                                   ? model.embedding().name()
                                   : model.embedding().name() + ", " + model.output_weight().name();
      settings.reject(
          fmt::format("the data uses the token {}, which pretraining seems never to have met, and "
                      "its row in {} is "
                      "frozen; let it train with 'model.train: [{}]', take the instruct version of "
                      "the model, or "
                      "set 'model.allow_untrained_tokens: true'",
                      special.at(id), table.name(), rows));
    }
  }
}

}  // namespace tutti
