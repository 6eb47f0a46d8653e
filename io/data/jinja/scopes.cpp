#include "io/data/jinja/scopes.h"

namespace tutti::jinja {

Scopes::Guard::Guard(Scopes& scopes, size_t parent) : scopes_(scopes) {
  scopes.frames_.push_back({parent, scopes.bindings_.size(), ++scopes.last_serial_});
}

Scopes::Guard::~Guard() {
  scopes_.bindings_.resize(scopes_.frames_.back().first_binding);
  scopes_.frames_.pop_back();
}

const Value& Scopes::get(Symbol symbol) const {
  for (size_t scope = current(); scope > 0; scope = frames_[scope].parent) {
    const size_t begin = frames_[scope].first_binding;
    const size_t end = scope == current() ? bindings_.size() : frames_[scope + 1].first_binding;
    if (end - begin > 32) Budget::spend((end - begin) / 32);
    for (size_t i = begin; i < end; ++i) {
      if (bindings_[i].first == symbol) return bindings_[i].second;
    }
  }
  return top_[symbol];
}

void Scopes::set(Symbol symbol, Value value) {
  if (current() == 0) {
    top_[symbol] = std::move(value);
    return;
  }
  const size_t begin = frames_.back().first_binding;
  Budget::spend(1 + (bindings_.size() - begin) / 32);
  for (size_t i = begin; i < bindings_.size(); ++i) {
    if (bindings_[i].first == symbol) {
      bindings_[i].second = std::move(value);
      return;
    }
  }
  bindings_.emplace_back(symbol, std::move(value));
}

}  // namespace tutti::jinja
