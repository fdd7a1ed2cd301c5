// Defining, scheduling and compiling tensor expressions from C++20. Names and meanings are those of `treadle.te`.
// Every class is a handle that is cheap to copy. A failure throws `Error`, placed at the caller's line.

#pragma once

#include <concepts>
#include <functional>
#include <source_location>
#include <treadle/runtime.hpp>

#pragma GCC visibility push(default)

namespace treadle::api {

namespace detail {

using Here = std::source_location;
struct Access;

class Handle {
 protected:
  Handle() = default;

 private:
  friend Access;
  std::shared_ptr<void> object_;
};

}  // namespace detail

// Expressions

class Expr : public detail::Handle {
 public:
  /// An integer is an int32 if it fits. A real number is a float32, or a float64 where it meets one.
  template <class T>
    requires std::is_arithmetic_v<T>
  Expr(T number) : Expr(literal(static_cast<Widest<T>>(number))) {}

  std::string dtype() const;
  Expr astype(const std::string& dtype) const;

 private:
  friend detail::Access;
  Expr() = default;

  template <class T>
  using Widest = std::conditional_t<
      std::is_floating_point_v<T>, double,
      std::conditional_t<std::is_same_v<T, bool>, bool, std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>>;
  static Expr literal(bool number);
  static Expr literal(int64_t number);
  static Expr literal(uint64_t number);
  static Expr literal(double number);
};

/// A size that each call binds from its tensors, or a scalar to list among a function's arguments.
Expr var(const std::string& name, const std::string& dtype = "int32");

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);  ///< not of two integers
Expr floordiv(const Expr& a, const Expr& b);
Expr floormod(const Expr& a, const Expr& b);
Expr operator&(const Expr& a, const Expr& b);
Expr operator|(const Expr& a, const Expr& b);
Expr operator^(const Expr& a, const Expr& b);
Expr operator<<(const Expr& a, const Expr& b);
Expr operator>>(const Expr& a, const Expr& b);
Expr operator==(const Expr& a, const Expr& b);
Expr operator!=(const Expr& a, const Expr& b);
Expr operator<(const Expr& a, const Expr& b);
Expr operator<=(const Expr& a, const Expr& b);
Expr operator>(const Expr& a, const Expr& b);
Expr operator>=(const Expr& a, const Expr& b);
Expr operator&&(const Expr& a, const Expr& b);
Expr operator||(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
Expr operator!(const Expr& a);
Expr minimum(const Expr& a, const Expr& b);
Expr maximum(const Expr& a, const Expr& b);
/// Only the chosen side is evaluated, so it can guard a load.
Expr if_then_else(const Expr& condition, const Expr& then, const Expr& otherwise);

/// Any math function, by its name in `treadle.te`, as in `math("atan2", {y, x})`.
Expr math(const std::string& name, const std::vector<Expr>& operands);
inline Expr abs(const Expr& x) { return math("abs", {x}); }
inline Expr exp(const Expr& x) { return math("exp", {x}); }
inline Expr log(const Expr& x) { return math("log", {x}); }
inline Expr sqrt(const Expr& x) { return math("sqrt", {x}); }
inline Expr rsqrt(const Expr& x) { return math("rsqrt", {x}); }
inline Expr sigmoid(const Expr& x) { return math("sigmoid", {x}); }
inline Expr tanh(const Expr& x) { return math("tanh", {x}); }

// Tensors

/// An axis of a tensor or of a reduction, or one that a schedule made from those.
class Axis : public detail::Handle {
 public:
  operator Expr() const;

 private:
  friend detail::Access;
  Axis() = default;
};

/// An axis from 0 up to `extent`, to reduce over.
Axis reduce_axis(const Expr& extent, const std::string& name = "rv");

/// Each of these may only be the whole value of a `compute`.
Expr sum(const Expr& term, const std::vector<Axis>& axes);
Expr max(const Expr& term, const std::vector<Axis>& axes);
Expr min(const Expr& term, const std::vector<Axis>& axes);

class Tensor : public detail::Handle {
 public:
  std::vector<Expr> shape() const;

  Expr at(const std::vector<Expr>& indices) const;
  Expr operator()(const std::convertible_to<Expr> auto&... indices) const { return at({Expr(indices)...}); }

 private:
  friend detail::Access;
  Tensor() = default;
};

/// An input.
Tensor placeholder(const std::vector<Expr>& shape, const std::string& dtype = "float32",
                   const std::string& name = "placeholder", detail::Here here = detail::Here::current());

/// As `compute`, for a function of all the indices at once.
Tensor compute_at_indices(const std::vector<Expr>& shape, const std::function<Expr(const std::vector<Expr>&)>& value,
                          const std::string& name = "compute", detail::Here here = detail::Here::current());

/// The tensor whose element (i, j, ...) is `value(i, j, ...)`, as in `compute({m, n}, [&](Expr i, Expr j) {...})`.
template <size_t kRank, class Value>
Tensor compute(const Expr (&shape)[kRank], const Value& value, const std::string& name = "compute",
               detail::Here here = detail::Here::current()) {
  const auto spread = [&]<size_t... kAxes>(const std::vector<Expr>& indices, std::index_sequence<kAxes...>) {
    return Expr(value(indices[kAxes]...));
  };
  return compute_at_indices(
      {shape, shape + kRank}, [&](const auto& indices) { return spread(indices, std::make_index_sequence<kRank>()); },
      name, here);
}

// Schedules

/// What a schedule asks for one tensor.
class Stage : public detail::Handle {
 public:
  /// The tensor's own axes, and those that it reduces over.
  Axis axis(size_t index) const;
  Axis reduce_axis(size_t index) const;

  /// An outer axis, and an inner one of extent `factor`.
  std::pair<Axis, Axis> split(const Axis& axis, const Expr& factor, detail::Here here = detail::Here::current()) const;
  Axis fuse(const std::vector<Axis>& axes, detail::Here here = detail::Here::current()) const;
  void reorder(const std::vector<Axis>& axes, detail::Here here = detail::Here::current()) const;

  void parallel(const Axis& axis, detail::Here here = detail::Here::current()) const;
  void vectorize(const Axis& axis, detail::Here here = detail::Here::current()) const;
  void unroll(const Axis& axis, detail::Here here = detail::Here::current()) const;
  /// `thread` is like "blockIdx.x" or "threadIdx.y".
  void bind(const Axis& axis, const std::string& thread, detail::Here here = detail::Here::current()) const;

  void compute_at(const Stage& consumer, const Axis& axis, detail::Here here = detail::Here::current()) const;
  void compute_inline(detail::Here here = detail::Here::current()) const;

 private:
  friend detail::Access;
  Stage() = default;
};

/// A stage for each tensor that some outputs need. Copies of it are the same schedule.
class Schedule : public detail::Handle {
 public:
  explicit Schedule(const std::vector<Tensor>& outputs);

  Stage operator[](const Tensor& tensor) const;

  /// A copy of a tensor in "shared", "local" or "global" memory, which `readers` then read.
  Tensor cache_read(const Tensor& tensor, const std::string& scope, const std::vector<Tensor>& readers,
                    detail::Here here = detail::Here::current()) const;
  /// A new tensor that takes over the work, and is then copied to the old one.
  Tensor cache_write(const Tensor& tensor, const std::string& scope, detail::Here here = detail::Here::current()) const;
  /// A partial result for each value of a reduce axis.
  Tensor rfactor(const Tensor& tensor, const Axis& axis, detail::Here here = detail::Here::current()) const;
};

// Compiling

/// A tensor, or a `var`.
class Parameter : public detail::Handle {
 public:
  Parameter(const Tensor& tensor);
  Parameter(const Expr& scalar);
};

class Function : public detail::Handle {
 public:
  /// With no schedule, it gets the automatic one when it is compiled.
  Function(const std::string& name, const std::vector<Parameter>& parameters,
           detail::Here here = detail::Here::current());
  Function(const std::string& name, const std::vector<Parameter>& parameters, const Schedule& schedule,
           detail::Here here = detail::Here::current());

  /// Text that `treadle.script.from_source` reads.
  std::string script() const;
};

/// `target` is like "llvm" or "cuda -arch=sm_90a". The entry is the only function, or else the one named "main".
Executable compile(const std::vector<Function>& functions, const std::string& target = "llvm");
inline Executable compile(const Function& function, const std::string& target = "llvm") {
  return compile(std::vector{function}, target);
}

/// The generated code.
std::string source(const Executable& executable);

/// Compiles every variant into one file, for `load_module` and for C. Its header is `path` and then ".h".
void export_library(const Executable& executable, const std::string& path);

}  // namespace treadle::api

#pragma GCC visibility pop
