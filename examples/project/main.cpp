// tutti with one more layer: the activation x + sin^2(a x) / a, which learns its frequencies a.

#include <tutti/tutti.h>

using namespace tutti;

namespace {

class Snake final : public Module {
 public:
  Snake(const Setting& settings, const TensorType& sample)
      : frequency_(
            parameter("frequency", sample.shape, init::constant(settings["frequency"].real()))) {}

 private:
  Tensor forward(const Tensor& x) override {
    return x + (square(sin(frequency_ * x)) / frequency_);
  }

  Variable frequency_;
};

}  // namespace

int main(int argc, char** argv) {
  layers().add({"snake",
                "A periodic activation.",
                {option::real("frequency", "Where each starts.").defaults_to(1).above(0)}},
               construct<Snake>);
  return run_command_line(argc, argv);
}
