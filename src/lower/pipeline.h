// A software pipeline: a loop whose statements work on different iterations at once.
// pipeline.cpp reads one from a loop, pipeline_plan.cpp checks it, and pipeline_loops.cpp writes it out.

#pragma once

#include "arith/analyzer.h"

namespace treadle {

/// In step `t` of a pipeline, a statement works on iteration `t - stage`.
struct PipelineStatement {
  Stmt stmt;  ///< with the lets, guards and blocks that it shares with others around it
  Site site;
  int number = 0;  ///< of its entry in the annotations
  int stage = 0;
  int64_t order = 0;  ///< within a step
  bool is_async = false;
};

struct Pipeline {
  For loop;                                   ///< without the pipeline's annotations
  std::vector<PipelineStatement> statements;  ///< as the program orders them
  std::vector<Buffer> buffers;                ///< which each iteration allocates, for several statements
  /// If an outer pipeline counts this one's prologue, body and epilogue as statements, the number of the first.
  std::optional<int> number;

  /// The last stage. The first is 0.
  int depth() const;
};

bool has_pipeline_annotations(const For& loop);

/// The pipeline that a loop's annotations ask for, once `mark_pipelines` has run.
Pipeline annotated_pipeline(const For& loop);

/// The storage that blocks want two copies of.
VarSet double_buffered_storage(const Stmt& root);

/// The pipeline that fills such of the `doubled` storage as `loop` allocates one iteration ahead, if there is any.
std::optional<Pipeline> double_buffering(const For& loop, const VarSet& doubled);

/// `stmt`, marked as statement `number` of the pipeline around it.
Stmt numbered_statement(int number, const Stmt& stmt);

/// What is known of the place where a pipeline stands.
struct PipelineSetting {
  VarSet of_threads;  ///< the variables that may differ among the threads of a block
  VarSet parameters;
  VarSet doubled;
  bool may_copy_async = false;
};

/// One thing that every step does.
struct PipelineAction {
  int stage = 0;
  Stmt stmt;  ///< nothing: it commits the stage's copies as a group
  /// Before it, the step waits until only so many of the newest groups are pending.
  std::optional<int> pending;
};

struct PipelinePlan {
  std::vector<PipelineAction> step;
  VarMap<int> copies;  ///< of each of the pipeline's buffers, by its storage
};

/// Throws ProgramError if the pipeline may give another result than the loop.
PipelinePlan plan_pipeline(const Pipeline& pipeline, const PipelineSetting& setting, Analyzer& analyzer);

}  // namespace treadle
