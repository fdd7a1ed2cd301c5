#pragma once

#include <set>

#include "codegen/c/dialect.h"

namespace treadle::vulkan {

/// The half of the GLSL dialect that is about values. Whatever is narrower than 32 bits is held in an `int`, so only
/// memory needs the device's narrow types. A cast to float16 needs `opaque_zero`, an `int` that is 0 at run time.
class GlslValues : public c::Dialect {
 protected:
  std::string_view language() const override { return "GLSL"; }
  void reserve_names(c::Names& names) const override;
  std::string type_name(DataType type) override;
  std::string_view suffix(DataType type) const override;
  std::string_view helper_qualifiers() const override { return ""; }

  c::Code cast(DataType to, const c::Code& value) override;
  std::optional<c::Code> convert(DataType to, DataType from, const c::Code& value) override;
  c::Code reinterpret(DataType to, DataType from, const c::Code& value) override;
  std::optional<c::Code> operate(BinaryOp op, DataType type, const c::Code& a, const c::Code& b) override;
  std::optional<c::Code> in_one_step(const Binary& node, FunctionRef<c::Code(const Expr&)> code) override;
  c::Code intrinsic(const Call& call, const std::vector<c::Code>& operands) override;
  bool lacks(Intrinsic function, DataType type) const override;

  /// `extension` is without its "GL_EXT_".
  void require(std::string_view extension, std::string_view vendor = "EXT") {
    extensions_.insert(fmt::format("GL_{}_{}", vendor, extension));
  }
  /// The lines that a shader starts with.
  std::string directives() const;

 private:
  void define_shortfall();

  std::set<std::string> extensions_;
};

}  // namespace treadle::vulkan
