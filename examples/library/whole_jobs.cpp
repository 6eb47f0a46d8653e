// Runs a job from a program, and then reads what it has stored.
//
//     mpirun -n 2 build/bin/example_whole_jobs job.yaml 8

#include <tutti/tutti.h>

#include <iostream>

using namespace tutti;

int main(int argc, char** argv) try {
  if (argc != 3) throw Error("give a config file, and the number of a sample's features");
  const std::unique_ptr<Communicator> ranks = join_job();
  const JobResult result = run_job(*ranks, argv[1], {"train.steps=5"});
  if (ranks->rank() > 0) return 0;

  const SavedModel saved = read_checkpoint(result.folder);
  std::cout << "step " << saved.step << '\n';
  for (const auto& [name, tensor] : saved.tensors)
    std::cout << name << " adds up to " << sum(tensor).item().real() << '\n';

  const std::unique_ptr<Module> model = import_onnx(result.folder / "model.onnx");
  const Tensor sample = ones({DType::float32, {1, std::stoll(argv[2])}});
  std::cout << "for ones it gives " << sum((*model)(sample)).item().real() << '\n';
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
