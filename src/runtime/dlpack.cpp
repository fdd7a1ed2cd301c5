#include "runtime/dlpack.h"

#include <bit>

#include "support/error.h"

namespace treadle::runtime::dlpack {
namespace {

static_assert(sizeof(Tensor) == 48 && sizeof(VersionedTensor) == 80 && sizeof(ExchangeTable) == 56);

struct KindRow {
  TypeCode code;
  TypeKind kind;
  int fewest_bits;
  int most_bits;
};

constexpr KindRow kKinds[] = {
    {TypeCode::ieee_float, TypeKind::ieee_float, 16, 64}, {TypeCode::bfloat, TypeKind::bfloat, 16, 16},
    {TypeCode::signed_int, TypeKind::signed_int, 8, 64},  {TypeCode::unsigned_int, TypeKind::unsigned_int, 8, 64},
    {TypeCode::boolean, TypeKind::boolean, 8, 8},         {TypeCode::float8_e4m3fn, kFloat8E4M3.kind, 8, 8},
    {TypeCode::float8_e5m2, kFloat8E5M2.kind, 8, 8},
};

}  // namespace

DataType element_type(Type type) {
  const KindRow* const row = std::ranges::find(kKinds, type.code, &KindRow::code);
  if (row != std::end(kKinds) && type.bits >= row->fewest_bits && type.bits <= row->most_bits &&
      std::has_single_bit(type.bits)) {
    return {row->kind, type.bits};
  }
  throw ArgumentError("treadle has no type like this tensor's (DLPack code {}, {} bits)", static_cast<int>(type.code),
                      type.bits)
      .help("convert it to a bool, integer or real floating-point type");
}

Type type_of(DataType type) {
  const KindRow* const row = std::ranges::find_if(
      kKinds, [&](const KindRow& each) { return each.kind == type.kind && each.fewest_bits <= type.bits; });
  ensure(row != std::end(kKinds), "a tensor holds numbers");
  return {row->code, type.bits, type.lanes};
}

bool is_shareable(Device device) {
  using enum Device::Kind;
  return device.kind != opencl && device.kind != vulkan && device.kind != metal;
}

Device owner_of(Device memory) {
  constexpr auto kCudaPinned = static_cast<Device::Kind>(3);
  constexpr auto kCudaManaged = static_cast<Device::Kind>(13);
  if (memory.kind == Device::Kind::cpu || memory.kind == kCudaPinned) return {Device::Kind::cpu, 0};
  return memory.kind == kCudaManaged ? Device{Device::Kind::cuda, memory.id} : memory;
}

TensorView view_of(const Tensor& tensor) {
  if (!is_shareable(tensor.device)) {
    throw ArgumentError("treadle cannot use another library's memory on {}", tensor.device)
        .help("copy the tensor to the CPU, and from there with `treadle.tensor`");
  }
  return {
      .data = tensor.data,
      .byte_offset = tensor.byte_offset,
      .device = owner_of(tensor.device),
      .type = element_type(tensor.type),
      .shape = {tensor.shape, static_cast<size_t>(tensor.rank)},
      .strides = tensor.strides,
  };
}

}  // namespace treadle::runtime::dlpack
