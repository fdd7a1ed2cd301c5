// What lies behind the handles of include/treadle/treadle.hpp.

#pragma once

#include <treadle/treadle.hpp>

#include "api/c/library.h"
#include "te/create_function.h"

namespace treadle::api::detail {

struct Value {
  treadle::Expr expr;
  std::optional<double> exact;  ///< of a real literal, before it was rounded to float32
  bool is_literal = false;
};

struct StageOf {
  Schedule schedule;
  te::Tensor tensor;
};

struct Access {
  template <class Inner>
  static Inner& get(const Handle& handle) {
    if (!handle.object_) throw ProgramError("this handle is empty, as it has been moved from");
    return *static_cast<Inner*>(handle.object_.get());
  }

  template <class Inner>
  static void set(Handle& handle, Inner inner) {
    handle.object_ = std::make_shared<Inner>(std::move(inner));
  }

  template <class Outer, class Inner>
  static Outer make(Inner inner) {
    Outer outer;
    set(outer, std::move(inner));
    return outer;
  }
};

inline const treadle::Expr& inner(const Expr& expr) { return Access::get<Value>(expr).expr; }
inline const te::Axis& inner(const Axis& axis) { return Access::get<te::Axis>(axis); }
inline const te::Tensor& inner(const Tensor& tensor) { return Access::get<te::Tensor>(tensor); }
inline const te::Argument& inner(const Parameter& parameter) { return Access::get<te::Argument>(parameter); }
inline const treadle::Function& inner(const Function& function) { return Access::get<treadle::Function>(function); }
inline te::StageSchedule& inner(const Schedule& schedule) { return Access::get<te::StageSchedule>(schedule); }

template <class Outer>
auto inner(const std::vector<Outer>& handles) {
  std::vector<std::remove_cvref_t<decltype(inner(handles[0]))>> inners;
  for (const Outer& handle : handles) inners.push_back(inner(handle));
  return inners;
}

inline Expr outer(const treadle::Expr& expr) { return Access::make<Expr>(Value{expr}); }
inline Axis outer(const te::Axis& axis) { return Access::make<Axis>(axis); }
inline Tensor outer(const te::Tensor& tensor) { return Access::make<Tensor>(tensor); }

/// Turns our errors into the public one. Whatever a user's own function throws passes through.
auto guarded(const auto& work) {
  try {
    return work();
  } catch (const treadle::Error& error) {
    throw Error(record_failure(), error.what());
  }
}

auto guarded(const Here& here, const auto& work) {
  const Site site{std::make_shared<SourceFile>(SourceFile{here.file_name()}), static_cast<int>(here.line())};
  const SiteScope scope(site);
  return guarded(work);
}

}  // namespace treadle::api::detail
