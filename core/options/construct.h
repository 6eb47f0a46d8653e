#pragma once

// Saves writing a factory when a class is added to a `Registry`.

#include <memory>

#pragma GCC visibility push(default)
namespace tutti {

/// The factory of a component whose constructor takes all that its registry gives:
///
///     losses().add({"poly", "PolyLoss."}, construct<PolyLoss>);
template <typename Component>
inline constexpr auto construct =
    [](auto&&... arguments) { return std::make_unique<Component>(arguments...); };

}  // namespace tutti
#pragma GCC visibility pop
