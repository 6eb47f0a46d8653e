#pragma once

// The `Trainer`, which holds what lasts through a run. trainer.cpp has its loop, and regrouping.cpp
// how it passes from one membership of an elastic job to the next.

#include "train/logging/metrics_logger.h"
#include "train/state/checkpointer.h"
#include "train/trainer.h"

namespace tutti {

class Trainer {
 public:
  Trainer(const Job& job, std::string config_text, const RankContext& rank, Reporter& reporter,
          Callbacks& callbacks);

  TrainResult run();

 private:
  /// What comes next. A lost group breaks one off, on all survivors the same, and it is repeated.
  enum class Phase : uint8_t { step, report, evaluation, checkpoint };

  // Starting.
  bool has_checkpoint() const;
  bool claim_folder();
  void require_same_evaluation(const ResumePoint& start) const;
  void start();
  void forget_best();
  RunDescription description() const;

  // The loop.
  void train();
  void record_divergence();
  void take_steps();
  void take_step(Loader& loader);
  StopRequest own_request();
  void read_outcomes(int left_pending);
  void gather_requests(StopRequest request);
  void evaluate_and_save(Profiler& profiler);
  void evaluate();
  void write_sample();
  void save();
  void finish();
  Json summary(int64_t exported_step);
  int64_t record_skipped_samples() const;
  void with_result(const std::function<void()>& work);

  // Elastic jobs.
  RunFolder lent_folder();
  void stand_by();
  void regroup();
  void leave_membership();
  Json handover() const;
  void adopt(const Json& handover);
  void note_step(double seconds);

  Communicator& hosts() const { return engine_.hosts(); }
  TrainStep& step() { return engine_.step(); }
  Module& model() const { return job_.task->model(); }
  bool is_first() const { return hosts().rank() == 0; }
  int64_t steps() const { return job_.step.steps; }
  std::optional<int64_t> best_step() const { return early_stopping_.state().best_step; }
  bool is_over() const { return done_ == steps() || early_stopping_.should_stop(); }
  /// Only rank 0 may write to it.
  const RunFolder& folder() const { return checkpointer_.folder(); }
  bool ends_evaluation_period() const;
  bool is_evaluation_step() const;
  bool is_checkpoint_step() const;
  MetricsLogger::Rank logging_rank();
  void on_first_rank(const std::function<void()>& work) const;

  const Job& job_;
  std::string config_text_;
  Reporter& reporter_;
  Callbacks& callbacks_;
  const std::function<void()> clear_folder_;
  bool is_trial_;
  const CheckpointConfig checkpoints_ = read_checkpoint_config(job_.config);
  const LogConfig logs_ = read_log_config(job_.config);

  /// Of an elastic job.
  struct Elastic {
    ReplicaGroup* group;
    std::optional<Standing> standing;
    Roll roll{.has_writer = true};
    bool has_state = false;
    bool is_member = false;  ///< Whether the step has run, or may run, under the latest roll.
    bool can_write = false;
    bool needs_writer = false;
    bool has_compiled_ahead = false;
    TrainStep::Leftover leftover;
    std::optional<Clock::time_point> advanced_at;  ///< When it last did work that has counted.
  } elastic_;

  Engine engine_;
  EarlyStopping early_stopping_{job_.early_stopping};
  // Only rank 0 has a log. A save in the background uses it, so it is destroyed later.
  std::optional<RunLog> log_;
  Checkpointer checkpointer_;
  std::optional<MetricsLogger> logger_;

  int64_t done_ = 0;  ///< Steps enqueued.
  Phase phase_ = Phase::step;
  std::optional<Evaluation> evaluation_;
  Clock::time_point saved_at_ = Clock::now();
  StopRequest agreed_request_ = StopRequest::none;  ///< The same on all ranks.
  struct {
    double training = 0;
    double checkpoints = 0;
    double health = 0;
  } seconds_;
};

}  // namespace tutti
