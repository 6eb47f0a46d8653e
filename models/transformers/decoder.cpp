#include "models/transformers/decoder.h"

#include <fmt/format.h>

#include "core/graph/context.h"
#include "core/ops/ops.h"

namespace tutti {

void Decoder::finish(Module& body, Embedding& embedding, Geometry geometry, bool is_tied,
                     const Initial& initial) {
  body_ = &body;
  embedding_ = &embedding;
  geometry_ = std::move(geometry);
  if (classifier() && classifier()->is_per_token)
    config().reject("a decoder cannot classify tokens here, since each sees only those before it");
  if (is_tied && !classifier()) return;
  head_ = &add<Linear>(names().last_layer, this->embedding().type().shape[1],
                       classifier() ? classifier()->outputs : vocabulary(), Bias::no, initial);
}

TensorTypes Decoder::cache_types(int64_t sequences, int64_t capacity) const {
  const TensorType each{DType::float32,
                        {sequences, geometry_.groups, capacity, geometry_.head_width}};
  TensorTypes types(2 * geometry_.depth, each);
  return types;
}

std::optional<int64_t> Decoder::padding() const {
  const Setting* own = config().find("pad_token_id");
  return own != nullptr && !own->is_null() ? own->integer() : padding_of_data_;
}

std::vector<std::string> Decoder::input_names() const {
  if (classifier()) return {"input_ids", "attention_mask"};
  return Module::input_names();
}

std::map<std::string, std::string> Decoder::tied_names() const {
  if (head_ != nullptr) return {};
  return {{embedding().name(), names().last_layer + ".weight"}};
}

void Decoder::begin_pass(const Tensors& inputs) {
  const int64_t length = inputs[0].size(-1);
  // A tokenized text is three inputs too, but its last is token types [N, L].
  if (inputs.size() == 3 && inputs[2].rank() == 1) {
    pass_ = {.positions = inputs[1], .boundaries = inputs[2]};
  } else if (inputs.size() > 3) {
    pass_ = {.positions = unsqueeze(inputs[1], 1) + iota(length),
             .offsets = inputs[1],
             .cache = {inputs.begin() + 2, inputs.end()}};
  } else if (inputs[0].rank() == 2 && length <= geometry_.context) {
    pass_ = {.positions = iota(length)};
  } else {
    refuse("positions", fmt::format("it takes [N, L] with L up to the context of {}, not {}",
                                    geometry_.context, to_string(inputs[0].shape())));
  }
  if (geometry_.rope) pass_.angles = geometry_.rope->at(pass_.positions);
}

Tensors Decoder::forward_all(const Tensors& inputs) {
  begin_pass(inputs);
  Tensor hidden = (*body_)(inputs[0]);
  if (classifier()) {
    // A text's last token has seen all of it. An EOS that also pads is passed over.
    Tensor places = iota(inputs[0].size(1)) * cast(inputs.at(1), DType::int64);
    if (const std::optional<int64_t> token = padding())
      places = where(equal(cast(inputs[0], DType::int64), *token), 0, places);
    const Tensor last = max(places, {1});
    hidden = squeeze(gather(hidden, 1, reshape(last, {last.size(0), 1, 1})), 1);
  }
  Tensors outputs = std::exchange(pass_, {}).cache;
  outputs.insert(outputs.begin(),
                 head_ != nullptr ? (*head_)(hidden) : linear(hidden, embedding_->weight()));
  return outputs;
}

Tensor Decoder::attend(Tensor queries, Tensor keys, Tensor values, AttentionOptions options) {
  if (pass_.angles) {
    queries = pass_.angles->rotate(queries);
    keys = pass_.angles->rotate(keys);
  }
  for (Tensor* x : {&queries, &keys, &values}) *x = transpose(*x, 1, 2);
  if (!pass_.cache.empty()) {
    const Tensor places = reshape(pass_.positions, {keys.size(0), 1, keys.size(2), 1});
    for (Tensor* x : {&keys, &values}) {
      Tensor& kept = pass_.cache.at(pass_.filled++);
      *x = kept = scatter(kept, 2, places, *x);
    }
  }
  options.is_causal = true;
  options.offsets = pass_.offsets;
  options.boundaries = pass_.boundaries;
  return flatten(transpose(attention(queries, keys, values, options), 1, 2), 2);
}

}  // namespace tutti
