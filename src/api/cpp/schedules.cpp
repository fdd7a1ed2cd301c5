// Schedules, functions and the compiler.

#include "api/cpp/access.h"
#include "driver/compile.h"
#include "driver/export.h"

namespace treadle::api {

using namespace detail;

namespace {

te::Stage& stage_of(const Stage& handle) {
  const auto& [schedule, tensor] = Access::get<StageOf>(handle);
  return inner(schedule)[tensor];
}

Axis pick(const std::vector<te::Axis>& axes, size_t index, const te::Stage& stage, std::string_view kind) {
  if (index >= axes.size())
    throw ScheduleError("`{}` has no {} {}, as it has {}", stage.name(), kind, index, axes.size());
  return outer(axes[index]);
}

void execute(const Stage& stage, const Axis& axis, LoopKind kind, const Here& here) {
  guarded(here, [&] { stage_of(stage).execute(inner(axis), {kind}); });
}

void place(const Stage& stage, const te::Position& position) {
  const auto& [schedule, tensor] = Access::get<StageOf>(stage);
  inner(schedule).place(tensor, position);
}

const TreadleLibrary& library_of(const Executable& executable) {
  if (!executable.library()) throw ArgumentError("this executable is empty, as it has been moved from");
  return *executable.library();
}

Schedule plain_schedule(const std::vector<Parameter>& parameters) {
  std::vector<Tensor> outputs;
  for (const te::Argument& argument : inner(parameters)) {
    if (const auto* tensor = std::get_if<te::Tensor>(&argument)) outputs.push_back(outer(*tensor));
  }
  return Schedule(outputs);
}

}  // namespace

Axis Stage::axis(size_t index) const {
  return guarded([&] { return pick(stage_of(*this).operation->axes, index, stage_of(*this), "axis"); });
}

Axis Stage::reduce_axis(size_t index) const {
  return guarded([&] {
    const std::optional<te::Reduction>& reduction = stage_of(*this).operation->reduction;
    return pick(reduction ? reduction->axes : std::vector<te::Axis>(), index, stage_of(*this), "reduce axis");
  });
}

std::pair<Axis, Axis> Stage::split(const Axis& axis, const Expr& factor, Here here) const {
  return guarded(here, [&] {
    const auto [first, second] = stage_of(*this).split(inner(axis), inner(factor));
    return std::pair(outer(first), outer(second));
  });
}

Axis Stage::fuse(const std::vector<Axis>& axes, Here here) const {
  return guarded(here, [&] { return outer(stage_of(*this).fuse(inner(axes))); });
}

void Stage::reorder(const std::vector<Axis>& axes, Here here) const {
  guarded(here, [&] { stage_of(*this).reorder(inner(axes)); });
}

void Stage::parallel(const Axis& axis, Here here) const { execute(*this, axis, LoopKind::parallel, here); }
void Stage::vectorize(const Axis& axis, Here here) const { execute(*this, axis, LoopKind::vectorized, here); }
void Stage::unroll(const Axis& axis, Here here) const { execute(*this, axis, LoopKind::unrolled, here); }

void Stage::bind(const Axis& axis, const std::string& thread, Here here) const {
  guarded(here, [&] {
    stage_of(*this).execute(inner(axis), {LoopKind::thread, te::thread_axis(parse_thread_axis(thread), {}, thread)});
  });
}

void Stage::compute_at(const Stage& consumer, const Axis& axis, Here here) const {
  guarded(here, [&] {
    if (&inner(Access::get<StageOf>(consumer).schedule) != &inner(Access::get<StageOf>(*this).schedule)) {
      throw ScheduleError("cannot attach `{}` to a stage of another schedule", stage_of(*this).name());
    }
    place(*this, te::Attached{stage_of(consumer).key(), inner(axis)});
  });
}

void Stage::compute_inline(Here here) const {
  guarded(here, [&] { place(*this, te::Inlined()); });
}

Schedule::Schedule(const std::vector<Tensor>& outputs) {
  guarded([&] { Access::set(*this, te::StageSchedule(inner(outputs))); });
}

Stage Schedule::operator[](const Tensor& tensor) const {
  return guarded([&] { return Access::make<Stage>(StageOf{*this, {inner(*this)[inner(tensor)].operation, 0}}); });
}

Tensor Schedule::cache_read(const Tensor& tensor, const std::string& scope, const std::vector<Tensor>& readers,
                            Here here) const {
  return guarded(here,
                 [&] { return outer(inner(*this).cache_read(inner(tensor), parse_scope(scope), inner(readers))); });
}

Tensor Schedule::cache_write(const Tensor& tensor, const std::string& scope, Here here) const {
  return guarded(here, [&] { return outer(inner(*this).cache_write(inner(tensor), parse_scope(scope)).front()); });
}

Tensor Schedule::rfactor(const Tensor& tensor, const Axis& axis, Here here) const {
  return guarded(here, [&] { return outer(inner(*this).rfactor(inner(tensor), inner(axis), 0).front()); });
}

Parameter::Parameter(const Tensor& tensor) {
  guarded([&] { Access::set(*this, te::Argument(inner(tensor))); });
}

Parameter::Parameter(const Expr& scalar) {
  guarded([&] {
    const Var variable = Var::from(inner(scalar));
    if (!variable) throw ProgramError("`{}` cannot be a parameter", inner(scalar)).help("list tensors, and `var`s");
    Access::set(*this, te::Argument(variable));
  });
}

Function::Function(const std::string& name, const std::vector<Parameter>& parameters, Here here)
    : Function(name, parameters, guarded(here, [&] { return plain_schedule(parameters); }), here) {}

Function::Function(const std::string& name, const std::vector<Parameter>& parameters, const Schedule& schedule,
                   Here here) {
  guarded(here, [&] {
    treadle::Function function = te::create_function(inner(schedule), inner(parameters));
    function.name = name;
    Access::set(*this, std::move(function));
  });
}

std::string Function::script() const {
  return guarded([&] { return to_string(inner(*this)); });
}

Executable compile(const std::vector<Function>& functions, const std::string& target) {
  return guarded([&] {
    Module module;
    for (const treadle::Function& function : inner(functions)) {
      if (!module.functions.emplace(function.name, function).second) {
        throw ProgramError("two functions are named `{}`", function.name);
      }
    }
    return Executable(new TreadleLibrary{treadle::compile(module, Target::parse(target))});
  });
}

std::string source(const Executable& executable) {
  return guarded([&] { return library_of(executable).module.source(); });
}

void export_library(const Executable& executable, const std::string& path) {
  guarded([&] {
    runtime::Module module = library_of(executable).module;
    if (executable.entry()) module.entry = library_of(executable).function(executable.entry()).signature().name;
    treadle::export_library(module, path);
  });
}

}  // namespace treadle::api
