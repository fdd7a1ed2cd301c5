#include "lower/tiles/footprint.h"

#include <algorithm>

#include "ir/operators.h"
#include "ir/queries.h"

namespace treadle::tiles {
namespace {

std::optional<AxisDigits> digits_of(const Buffer& buffer) {
  std::vector<int64_t> shape;
  for (const Expr& extent : buffer->shape) shape.push_back(as_int(extent).value_or(INT32_MAX));
  if (buffer->layout) return digits_by_axis(*buffer->layout, shape);
  AxisDigits axes;
  for (const Expr& stride : strides_of(buffer)) {
    const std::optional<int64_t> elements = as_int(stride);
    if (!elements) return std::nullopt;
    axes.push_back({{shape[axes.size()], *elements}});
  }
  return axes;
}

/// The digits that change within `range`. Nothing if stepping through it may carry into another.
std::optional<Steps> steps_over(const Range& range, const std::vector<Digit>& digits, Context& context) {
  const int64_t extent = as_int(range.extent).value_or(0);
  Steps steps;
  int64_t weight = 1;
  for (const Digit& digit : digits) {
    if (weight >= extent) break;
    const int64_t taken = std::min(extent / weight, digit.extent);
    if (extent % (weight * taken) != 0) return std::nullopt;
    const Expr first = floor_mod(floor_div(range.min, weight), digit.extent);
    const bool fits = &digit == &digits.back() ||
                      (digit.extent % taken == 0 && context.is_multiple(range.min, weight * taken)) ||
                      !context.unless_known(le(first + taken, digit.extent));
    if (!fits) return std::nullopt;
    steps.push_back({weight, taken, digit.stride, digit.picks_thread});
    weight *= taken;
  }
  return weight == extent ? std::optional(steps) : std::nullopt;
}

}  // namespace

std::optional<Steps> between(const Steps& steps, int64_t low, int64_t high) {
  Steps result;
  int64_t reached = low;
  for (const Step& step : steps) {
    const int64_t top = step.weight * step.extent;
    const int64_t end = std::min(top, high);
    if (end <= reached) continue;
    if (reached % step.weight != 0 || end % reached != 0 || top % end != 0) return std::nullopt;
    result.push_back({reached, end / reached, step.stride * (reached / step.weight), step.picks_thread});
    reached = end;
  }
  return reached == high ? std::optional(result) : std::nullopt;
}

Steps thread_steps(Steps steps) {
  std::erase_if(steps, [](const Step& step) { return !step.picks_thread; });
  return steps;
}

std::optional<int64_t> stride_between(const Steps& steps, int64_t low, int64_t high) {
  const std::optional<Steps> part = between(steps, low, high);
  if (part && part->empty()) return 0;
  return part && part->size() == 1 && !part->front().picks_thread ? std::optional(part->front().stride) : std::nullopt;
}

std::vector<int64_t> offsets_of(const Steps& steps, int64_t Step::* size) {
  std::vector<int64_t> offsets{0};
  for (const Step& step : steps) {
    const size_t finer = offsets.size();
    for (size_t i = 0; i < finer * (step.extent - 1); ++i) offsets.push_back(offsets[i] + step.*size);
  }
  std::ranges::sort(offsets);
  return offsets;
}

Region region_of(const Expr& operand) {
  const std::vector<Expr>& operands = operand.as<Call>()->operands;
  const AddressOf& first = *operands[0].as<AddressOf>();
  if (operands.size() != first.indices.size() + 1) {
    throw ProgramError("a region of `{}` needs an extent for each of its {} axes", first.buffer, first.buffer.rank());
  }
  Region region{first.buffer};
  for (const Expr& index : first.indices) {
    region.ranges.push_back({index.type().bits < 32 ? cast(kInt32, index) : index, operands[region.ranges.size() + 1]});
  }
  return region;
}

Expr starts_inside(const Region& region, const Context& context) {
  Expr inside = boolean(true);
  if (!is_shared(region.buffer->scope)) return inside;
  for (size_t axis = 0; axis < region.ranges.size(); ++axis) {
    const Expr start = context.resolved(region.ranges[axis].min);
    const std::optional<int64_t> extent = as_int(region.buffer->shape[axis]);
    if (extent && !as_int(start)) inside = both(inside, both(ge(start, 0), lt(start, *extent)));
  }
  return inside;
}

std::vector<Expr> start_of(const Region& region) {
  std::vector<Expr> start;
  std::ranges::transform(region.ranges, std::back_inserter(start), &Range::min);
  return start;
}

std::string to_string(const Region& region) {
  std::vector<std::string> ranges;
  for (const auto& [min, extent] : region.ranges) {
    ranges.push_back(is_constant(extent, 1) ? to_string(min) : fmt::format("{}:{}", min, min + extent));
  }
  return fmt::format("{}[{}]", region.buffer, join(ranges));
}

Buffer plain_view(const Buffer& buffer) {
  BufferInfo info = *buffer;
  info.shape = {info.layout ? int64(info.layout->span(*as_int(element_count(info.shape)))) : span_of(buffer)};
  info.strides.clear();
  info.layout = nullptr;
  const SiteScope here(buffer.site());
  return Buffer(std::move(info));
}

std::optional<Footprint> Footprint::of(const Region& region, Context& context) {
  std::optional<AxisDigits> digits = digits_of(region.buffer);
  if (!digits) return std::nullopt;
  Footprint footprint;
  footprint.buffer_ = region.buffer;
  if (region.buffer->layout) footprint.layout_ = *region.buffer->layout;
  footprint.digits_ = std::move(*digits);
  footprint.start_ = start_of(region);
  for (size_t axis = 0; axis < region.ranges.size(); ++axis) {
    std::optional<Steps> steps = steps_over(region.ranges[axis], footprint.digits_[axis], context);
    if (!steps) return std::nullopt;
    footprint.steps_.push_back(std::move(*steps));
  }
  return footprint;
}

Steps Footprint::replicas() const {
  Steps steps;
  for (const Digit& digit : layout_.replicas) {
    if (digit.extent > 1) steps.push_back({0, digit.extent, digit.stride, true});
  }
  return steps;
}

Expr Footprint::place(const std::vector<Expr>& indices, bool of_threads) const {
  Expr sum = constant(kInt32, 0);
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    Expr rest = indices[axis];
    for (const Digit& digit : digits_[axis]) {
      const Expr value = &digit == &digits_[axis].back() ? rest : floor_mod(rest, digit.extent);
      if (digit.picks_thread == of_threads) sum = sum + value * digit.stride;
      rest = floor_div(rest, digit.extent);
    }
  }
  return sum;
}

Holder::Holder(const Footprint& footprint, Context& context)
    : buffer_(footprint.buffer()), coarse_(footprint.replicas()) {
  const Layout& layout = footprint.layout();
  int64_t last = layout.first_thread;
  for (const auto* digits : {&layout.digits, &layout.replicas}) {
    for (const Digit& digit : *digits) last += digit.picks_thread ? (digit.extent - 1) * digit.stride : 0;
  }
  if (last >= context.size_of(layout.group)) {
    throw ProgramError("`{}` lies in {} threads, but this kernel has {}", footprint.buffer(), last + 1,
                       context.size_of(layout.group));
  }
  for (size_t axis = 0; axis < footprint.buffer().rank(); ++axis) {
    std::ranges::copy(thread_steps(footprint.steps(axis)), std::back_inserter(coarse_));
  }
  std::ranges::sort(coarse_, std::greater(), &Step::stride);
  first_ = context.analyzer().simplify(context.resolved(footprint.first_thread()));
  thread_ = context.thread_in(layout.group) - first_;

  Expr rest = thread_;
  Expr holds = ge(rest, 0);
  for (const Step& step : coarse_) {
    holds = both(holds, lt(rest, step.stride * step.extent));
    rest = floor_mod(rest, step.stride);
  }
  holds_anywhere_ = both(holds, eq(rest, 0));
  holds_ = context.unless_known(holds_anywhere_);
  for (const Step& step : footprint.replicas()) has_first_copy_ = both(has_first_copy_, eq(digit(step), 0));
}

Expr Holder::digit(const Step& step) const {
  Expr rest = thread_;
  for (const Step& coarser : coarse_) {
    if (coarser.stride > step.stride) rest = floor_mod(rest, coarser.stride);
  }
  return floor_mod(floor_div(rest, step.stride), step.extent);
}

Expr Holder::index_part(const Steps& steps) const {
  Expr sum = constant(kInt32, 0);
  for (const Step& step : thread_steps(steps)) sum = sum + digit(step) * step.weight;
  return sum;
}

bool Holder::is_bits_of_lane(const Step& step, Context& context) const {
  const int64_t reach = step.stride * step.extent;
  const auto keeps_bits = [&](const Step& other) { return other.stride <= step.stride || other.stride % reach == 0; };
  return threads_in(ThreadGroup::warp) % reach == 0 && context.is_multiple(first_, reach) &&
         std::ranges::all_of(coarse_, keeps_bits);
}

void Holder::require_arrival(ThreadGroup group, bool of_every_copy, Context& context) const {
  const Expr is_needed = of_every_copy ? holds_anywhere_ : both(holds_anywhere_, has_first_copy_);
  if (!context.stops_any(is_needed, std::min(group, buffer_->layout->group))) return;
  throw ProgramError("some of the threads that hold these elements of `{}` do not get here", buffer_)
      .help("let them all run this, or name only the part of the tile that the others hold");
}

bool start_together(const Footprint& a, const Footprint& b, Context& context) {
  return context.size_of(a.layout().group) == context.size_of(b.layout().group) &&
         context.analyzer().can_prove_equal(context.resolved(a.first_thread()), context.resolved(b.first_thread()));
}

}  // namespace treadle::tiles
