// Checks a call in four rounds: each argument alone, then the symbolic variables that they give, then shapes and
// strides against those, then the tensors against one another. Every message is built only once a check has failed.

#include "runtime/bind_arguments.h"

#include <bit>
#include <cmath>

#include "runtime/formula.h"
#include "runtime/overlap.h"
#include "support/error.h"

namespace treadle::runtime {
namespace {

constexpr std::string_view kHowToCompact =
    "pass a compact copy: `np.ascontiguousarray(x)` in NumPy, or `x.contiguous()` in PyTorch";

std::string as_tuple(const std::vector<std::string>& items) {
  return fmt::format("({}{})", join(items), items.size() == 1 ? "," : "");
}

std::vector<std::string> texts_of(const std::vector<Formula>& formulas) {
  std::vector<std::string> texts;
  texts.reserve(formulas.size());
  for (const Formula& formula : formulas) texts.push_back(formula.text);
  return texts;
}

std::string shape_text(const ParameterSpec& spec) {
  std::vector<std::string> extents = texts_of(spec.shape);
  if (spec.type.is_vector()) extents.push_back(std::to_string(spec.type.lanes));
  return as_tuple(extents);
}

/// In units of `unit` bytes, which a NumPy view's strides need not be whole numbers of.
std::string strides_text(const TensorView& tensor, size_t rank, int unit) {
  std::vector<std::string> strides;
  strides.reserve(rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    strides.push_back(fmt::format("{}", static_cast<double>(tensor.byte_stride(axis)) / unit));
  }
  return as_tuple(strides);
}

bool fits(DataType type, int64_t value) { return wrap_to(type, value) == value && (value >= 0 || type.is_signed()); }

/// The x for which `number == scale * x + rest`, if there is one.
int64_t solve_linear(int64_t number, int64_t scale, int64_t rest) {
  const int64_t product = saturating_sub(number, rest);
  if (scale == 1) return product;
  return scale == 0 || product == INT64_MIN ? 0 : product / scale;
}

/// -1 for a constant.
int64_t last_slot_in(const Formula& formula) {
  int64_t last = -1;
  for (const Formula::Token& token : formula.tokens) {
    if (token.op == Formula::Op::slot) last = std::max(last, token.operand);
  }
  return last;
}

class Binder {
 public:
  Binder(const Signature& signature, Device::Kind device_kind, std::span<const Argument> arguments,
         std::span<uint64_t> frame)
      : signature_(signature), arguments_(arguments), frame_(frame), device_(in_use({device_kind})) {}

  Device bind() {
    const size_t count = arguments_.size();
    for (size_t i = 0; i < count; ++i) frame_[i] = spec(i).is_tensor ? tensor_slot(i) : scalar_slot(i);
    for (const Binding& binding : signature_.bindings) frame_[binding.slot] = solve(binding);
    for (size_t i = 0; i < count; ++i) {
      if (!spec(i).is_tensor) continue;
      check_shape(i);
      if (tensor(i).is_empty()) continue;  // it has no element to misplace, and may have any strides and address
      check_strides(i);
      check_address(i);
    }
    for (size_t i = 0; i < count; ++i) {
      if (spec(i).is_tensor && spec(i).is_written) check_overlaps(i);
    }
    return device_;
  }

 private:
  const ParameterSpec& spec(size_t i) const { return signature_.parameters[i]; }
  const TensorView& tensor(size_t i) const { return *std::get_if<TensorView>(&arguments_[i]); }
  std::string subject(size_t i) const { return describe_argument(signature_, i); }

  uint64_t scalar_slot(size_t i) {
    const DataType type = spec(i).type;
    const auto refuse = [&](std::string_view given) {
      return ArgumentError("{} must be a scalar of type {}, but is {}", subject(i), type, given);
    };
    const auto integer = [&](auto value, bool is_in_range) {
      if (type.is_float()) return float_slot(i, static_cast<double>(value));
      if (is_in_range || type.is_handle()) return static_cast<uint64_t>(value);
      throw ArgumentError("{} is {}, which is out of range for {}", subject(i), value, type)
          .help("pass a value in range, or declare the parameter with a wider type");
    };
    const Argument& argument = arguments_[i];
    if (const auto* value = std::get_if<int64_t>(&argument)) return integer(*value, fits(type, *value));
    if (const auto* value = std::get_if<uint64_t>(&argument)) {
      return integer(*value, *value <= INT64_MAX ? fits(type, static_cast<int64_t>(*value)) : type == kUInt64);
    }
    if (const auto* value = std::get_if<double>(&argument)) {
      if (type.is_float()) return float_slot(i, *value);
      throw refuse(fmt::format("the float {}", *value)).help("convert it first, as with `int(x)`");
    }
    if (!type.is_handle()) throw refuse("a tensor").help("pass a number, such as `x.item()`");
    check_device(i);
    return reinterpret_cast<uint64_t>(tensor(i).first());
  }

  uint64_t float_slot(size_t i, double value) const {
    const DataType type = spec(i).type;
    if (type == kFloat32 && std::isfinite(static_cast<float>(value))) {
      return std::bit_cast<uint32_t>(static_cast<float>(value));
    }
    if (std::isfinite(value) && !std::isfinite(round_to(type, value))) {
      throw ArgumentError("{} is {}, which is out of range for {}", subject(i), value, type)
          .help("pass infinity, or a value no larger than {}", largest_finite(type));
    }
    return float_to_bits(type, value);
  }

  uint64_t tensor_slot(size_t i) {
    const ParameterSpec& wanted = spec(i);
    if (!std::holds_alternative<TensorView>(arguments_[i])) {
      throw ArgumentError("{} must be a {} tensor of shape {}, but is a scalar", subject(i), wanted.type.element(),
                          shape_text(wanted))
          .help("pass a treadle tensor, a NumPy array, a PyTorch tensor or another DLPack tensor");
    }
    const TensorView& given = tensor(i);
    if (given.type != wanted.type.element()) {
      throw ArgumentError("{} must have type {}, but has type {}", subject(i), wanted.type.element(), given.type)
          .help("convert it, with `astype` in NumPy or `to` in PyTorch, or compile the function for {}", given.type);
    }
    if (given.shape.size() != wanted.shape.size() + (wanted.type.is_vector() ? 1 : 0)) refuse_shape(i, "");
    check_device(i);
    if (wanted.is_written && given.is_read_only) {
      throw ArgumentError("{} is written by the function, but is read-only", subject(i))
          .help("pass a tensor that may be written, such as a copy");
    }
    return reinterpret_cast<uint64_t>(given.first()) - (wanted.offset ? offset_of(i) * wanted.type.bytes() : 0);
  }

  int64_t offset_of(size_t i) const { return static_cast<int64_t>(tensor(i).byte_offset / spec(i).type.bytes()); }

  void check_device(size_t i) {
    const Device device = tensor(i).device;
    const Device::Kind wanted = device_.real().kind;
    if (device.real().kind != wanted) {
      throw ArgumentError("{} must be on a {} device, but is on {}", subject(i), wanted, device)
          .help(
              "move it, with `treadle.tensor(x, treadle.{0}())` or PyTorch's `x.to(\"{0}\")`, or compile the function "
              "for the device that it is on",
              wanted);
    }
    if (device_.is_simulated() && !device.is_simulated()) {
      throw ArgumentError("{} is on a real GPU, but the call is simulated", subject(i))
          .help("copy it to the simulator, with `treadle.tensor(x, treadle.{}())`", wanted);
    }
    if (!first_tensor_) {
      first_tensor_ = i;
      device_ = device;
    } else if (device != device_) {
      throw ArgumentError("{} is on {}, but `{}` is on {}", subject(i), device, spec(*first_tensor_).name, device_)
          .help("move all the tensors to one device");
    }
  }

  int64_t number_of(const Binding& binding) const {
    const TensorView& given = tensor(binding.parameter);
    if (binding.source == Binding::Source::extent) return given.shape[binding.axis];
    if (binding.source == Binding::Source::offset) return offset_of(binding.parameter);
    return stride_of(binding.parameter, binding.axis);
  }

  int64_t stride_of(size_t i, size_t axis) const { return tensor(i).byte_stride(axis) / spec(i).type.bytes(); }
  bool stride_matters(size_t i, size_t axis) const { return tensor(i).shape[axis] != 1 && !tensor(i).is_empty(); }

  /// The value for a slot that some stride which matters asks for, given the slots before it.
  std::optional<int64_t> solve_by_any_stride(Slot slot) const {
    for (size_t i = 0; i < arguments_.size(); ++i) {
      for (size_t axis = 0; axis < spec(i).strides.size(); ++axis) {
        const Formula& stride = spec(i).strides[axis];
        if (last_slot_in(stride) != slot || !stride_matters(i, axis)) continue;
        const auto stride_at = [&](uint64_t value) {
          frame_[slot] = value;
          return evaluate(stride, frame_);
        };
        const int64_t rest = stride_at(0);
        const int64_t scale = saturating_sub(stride_at(1), rest);
        if (scale != 0) return solve_linear(stride_of(i, axis), scale, rest);
      }
    }
    return std::nullopt;
  }

  int64_t value_of(const Binding& binding) const {
    if (binding.source == Binding::Source::stride && !stride_matters(binding.parameter, binding.axis)) {
      if (const std::optional<int64_t> value = solve_by_any_stride(binding.slot)) return *value;
    }
    return solve_linear(number_of(binding), evaluate(binding.scale, frame_), evaluate(binding.rest, frame_));
  }

  int64_t solve(const Binding& binding) const {
    const int64_t value = value_of(binding);
    if (value < 0 && binding.source == Binding::Source::extent) {
      refuse_shape(binding.parameter, fmt::format(" with {} >= 0", binding.name));
    }
    if (!fits(binding.type, value)) {
      throw ArgumentError("{} makes `{}` equal to {}, which is out of range for {}", subject(binding.parameter),
                          binding.name, value, binding.type)
          .help("declare `{}` as int64", binding.name);
    }
    return value;
  }

  /// Like " where n = 4 (from `A`)", for the variables in the formulas.
  std::string variables_text(const std::vector<Formula>& formulas) const {
    const auto is_used = [&](Slot slot) {
      return std::ranges::any_of(formulas, [&](const Formula& formula) {
        return std::ranges::any_of(formula.tokens, [&](const Formula::Token& token) {
          return token.op == Formula::Op::slot && token.operand == slot;
        });
      });
    };
    std::vector<std::string> values;
    for (Slot slot = 0; slot < std::ssize(arguments_); ++slot) {
      if (is_used(slot)) values.push_back(fmt::format("{} = {}", spec(slot).name, static_cast<int64_t>(frame_[slot])));
    }
    for (const Binding& binding : signature_.bindings) {
      if (!is_used(binding.slot)) continue;
      values.push_back(fmt::format("{} = {} (from `{}`)", binding.name, static_cast<int64_t>(frame_[binding.slot]),
                                   spec(binding.parameter).name));
    }
    return values.empty() ? "" : " where " + join(values);
  }

  [[noreturn, gnu::cold]] void refuse_shape(size_t i, std::string_view condition) const {
    throw ArgumentError("{} must have shape {}{}, but has shape {}", subject(i), shape_text(spec(i)), condition,
                        tuple_text(tensor(i).shape))
        .help("pass a tensor of that shape, or compile the function for this one; a symbolic size takes any extent");
  }

  void check_shape(size_t i) const {
    const ParameterSpec& wanted = spec(i);
    const std::span<const int64_t> shape = tensor(i).shape;
    bool matches = wanted.type.is_scalar() || shape.back() == wanted.type.lanes;
    for (size_t axis = 0; axis < wanted.shape.size(); ++axis) {
      matches = matches && shape[axis] == evaluate(wanted.shape[axis], frame_);
    }
    if (!matches) refuse_shape(i, variables_text(wanted.shape));
  }

  void check_strides(size_t i) const {
    const ParameterSpec& wanted = spec(i);
    const TensorView& given = tensor(i);
    if (wanted.strides.empty()) {
      if (given.is_compact()) return;
      throw ArgumentError("{} must be compact, but has strides {} for shape {}", subject(i),
                          strides_text(given, given.shape.size(), given.type.bytes()), tuple_text(given.shape))
          .help("{}; or give the buffer symbolic `strides`", kHowToCompact);
    }
    const size_t rank = wanted.strides.size();
    if (wanted.type.is_vector() && given.byte_stride(rank) != given.type.bytes()) {
      throw ArgumentError("{} holds vectors, so its last axis must have stride 1", subject(i))
          .help("{}", kHowToCompact);
    }
    for (size_t axis = 0; axis < rank; ++axis) {
      if (given.shape[axis] == 1) continue;
      const int64_t stride = given.byte_stride(axis);
      if (stride != saturating_mul(evaluate(wanted.strides[axis], frame_), wanted.type.bytes())) {
        throw ArgumentError("{} must have strides {}{}, but has strides {}", subject(i),
                            as_tuple(texts_of(wanted.strides)), variables_text(wanted.strides),
                            strides_text(given, rank, wanted.type.bytes()))
            .help("pass a copy with that layout, or give each stride a symbolic variable of its own");
      }
    }
    if (wanted.is_written && may_overlap_itself(given)) {
      throw ArgumentError("{} is written by the function, but with strides {} for shape {} it may repeat an element",
                          subject(i), strides_text(given, given.shape.size(), given.type.bytes()),
                          tuple_text(given.shape))
          .help("{}", kHowToCompact);
    }
  }

  void check_address(size_t i) const {
    const ParameterSpec& wanted = spec(i);
    if (wanted.offset && offset_of(i) != evaluate(*wanted.offset, frame_)) {
      throw ArgumentError("{} must start at element offset {}{}, but starts at {}", subject(i), wanted.offset->text,
                          variables_text({*wanted.offset}), offset_of(i))
          .help("give the buffer a symbolic `elem_offset`, which takes any offset");
    }
    if (!tensor(i).data) throw ArgumentError("{} has no memory", subject(i)).help("pass a tensor that holds data");
    const auto alignment = static_cast<uint32_t>(std::max(wanted.alignment, wanted.type.element().bytes()));
    const uint64_t excess = std::has_single_bit(alignment) ? frame_[i] & (alignment - 1) : frame_[i] % alignment;
    if (excess != 0) {
      throw ArgumentError("{} must be aligned to {} bytes, but its address is {:#x}", subject(i), alignment, frame_[i])
          .help("pass a copy, such as `treadle.tensor(x)`, instead of a view that starts inside another tensor");
    }
  }

  void check_overlaps(size_t written) const {
    for (size_t other = 0; other < arguments_.size(); ++other) {
      if (other == written || !spec(other).is_tensor || !may_overlap(tensor(written), tensor(other))) continue;
      const std::pair<int, int> pair = std::minmax(written, other);
      const bool may_be_same = std::ranges::find(signature_.in_place, pair) != signature_.in_place.end();
      if (may_be_same && are_same_elements(tensor(written), tensor(other))) continue;
      throw ArgumentError("{} is written by the function, but overlaps `{}` in memory", subject(written),
                          spec(other).name)
          .help("pass a separate tensor{}", may_be_same ? ", or the very same one for both" : "");
    }
  }

  const Signature& signature_;
  std::span<const Argument> arguments_;
  std::span<uint64_t> frame_;
  Device device_;
  std::optional<size_t> first_tensor_;
};

}  // namespace

void check_argument_count(const Signature& signature, size_t count) {
  if (count == signature.parameters.size()) return;
  std::vector<std::string> names;
  names.reserve(signature.parameters.size());
  for (const ParameterSpec& parameter : signature.parameters) names.push_back(parameter.name);
  throw ArgumentError("`{}` takes {} argument{} ({}), but got {}", signature.name, names.size(),
                      names.size() == 1 ? "" : "s", join(names), count)
      .help("pass one argument for each parameter, outputs included");
}

Device bind_arguments(const Signature& signature, Device::Kind device_kind, std::span<const Argument> arguments,
                      std::span<uint64_t> frame) {
  check_argument_count(signature, arguments.size());
  return Binder(signature, device_kind, arguments, frame).bind();
}

std::string describe_argument(const Signature& signature, size_t index) {
  return fmt::format("argument `{}` of `{}`", signature.parameters[index].name, signature.name);
}

std::string tuple_text(std::span<const int64_t> numbers) {
  std::vector<std::string> texts;
  texts.reserve(numbers.size());
  for (const int64_t number : numbers) texts.push_back(std::to_string(number));
  return as_tuple(texts);
}

}  // namespace treadle::runtime
