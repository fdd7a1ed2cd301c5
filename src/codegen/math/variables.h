#pragma once

#include "ir/operators.h"
#include "ir/stmt.h"

namespace treadle::math {

/// The changing variables of a function that has a loop.
class Variables {
 public:
  /// A new one that starts as `value`. The result reads it.
  Expr add(std::string name, const Expr& value) { return Load{add_array(std::move(name), {value}), {first()}}; }

  Buffer add_array(std::string name, const std::vector<Expr>& values) {
    const Buffer& array = arrays_.emplace_back(BufferInfo{.name = std::move(name),
                                                          .type = values.front().type(),
                                                          .shape = {int64(std::ssize(values))},
                                                          .scope = Scope::local});
    for (int i = 0; i < std::ssize(values); ++i) starts_.emplace_back(Store{array, {constant(kInt32, i)}, values[i]});
    return array;
  }

  /// Gives variables new values, all of which are computed first.
  static Stmt assign(const std::vector<std::pair<Expr, Expr>>& changes) {
    std::vector<Var> values;
    std::vector<Stmt> stores;
    for (const auto& [variable, value] : changes) {
      const Buffer& array = variable.as<Load>()->buffer;
      stores.emplace_back(Store{array, {first()}, values.emplace_back("next_" + array->name, value.type())});
    }
    Stmt result = sequence(stores);
    for (size_t i = changes.size(); i-- > 0;) result = Let{values[i], changes[i].second, result};
    return result;
  }

  /// `steps`, with the variables declared before them.
  Stmt around(const std::vector<Stmt>& steps) const {
    Stmt result = sequence({sequence(starts_), sequence(steps)});
    for (size_t i = arrays_.size(); i-- > 0;) result = Allocate{arrays_[i], result};
    return result;
  }

 private:
  static Expr first() { return constant(kInt32, 0); }

  std::vector<Buffer> arrays_;
  std::vector<Stmt> starts_;
};

}  // namespace treadle::math
