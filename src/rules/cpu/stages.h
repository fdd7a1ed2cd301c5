#pragma once

#include "rules/map.h"

namespace treadle {

/// Whether `load` jumps through memory along `row`, and is contiguous along `across`.
bool runs_across(const Expr& load, const Axis& row, const Axis& across, Analyzer& analyzer);

/// The largest parts of the map's values that load across the rows and never along them. Only those that are always
/// evaluated count, and only if `across` is long enough to fill a vector.
std::vector<Expr> transposed_parts(const Map& map, const Axis& row, const Axis& across, Analyzer& analyzer);

/// One side of a tile: at most `length` points of `axis`, from `first` on.
struct Side {
  Axis axis;
  Expr first;
  int64_t length;

  /// The points that there are.
  Range range() const;
};

/// A tile of some value, held in the cache with its rows laid out as the output's are.
class StagedTile {
 public:
  StagedTile(Expr value, Side along, Side across);

  const Expr& value() const { return value_; }
  /// What stands for the value once the tile is full.
  Expr load() const;
  /// Fills the tile from vectors along `across`, and then runs `body`.
  Stmt fill_before(const Stmt& body, int vector_bytes, Analyzer& analyzer) const;

 private:
  Expr place() const;

  Expr value_;
  Side along_;
  Side across_;
  int64_t pitch_;
  Buffer tile_;
};

/// `value`, with loads from the stages in place of what they hold.
Expr with_stages(const Expr& value, const std::vector<StagedTile>& stages);

}  // namespace treadle
