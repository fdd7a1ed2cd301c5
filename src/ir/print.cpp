#include "ir/function.h"

namespace treadle {

std::string to_string(const Expr& expr) { return expr.as<Variable>() ? expr.as<Variable>()->name : "..."; }
std::string to_string(const Stmt& /*stmt*/) { return "..."; }
std::string to_string(const Function& function) { return function.name; }
std::string to_string(const Module& /*module*/) { return "..."; }

}  // namespace treadle
