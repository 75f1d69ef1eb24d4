// The slow routine's search of a tree of legal ranges.
#pragma once

#include "sass/emit/slow_writer.h"

namespace cushadow::sass {

// Each search is for the threads with kSearching. A search accepts the threads whose access lies in
// one range, and leaves kOther set where at least the address does. Each overwrites w_, x_, y_ and
// kTest.
class SlowSearch : SlowWriter {
 public:
  explicit SlowSearch(const SlowWriter& writer) : SlowWriter(writer) {}

  // What address_ holds.
  enum class Key : uint8_t {
    kAddress,
    kBase,  // Of a tile's tensor map.
    kRoot,  // The access's first byte is in the frame, and may lie before it.
  };

  // The map as it stood at the launch, unless the host has since reused its nodes. An accepted
  // thread leaves its entry's address in the frame.
  void InMap(Key key);

  // For a warp with a tile, whose last byte is in last_. Leaves kTest set where a hint holds
  // the tile and its tensor map's base. Overwrites w_, x_, y_ and kOther.
  void InHints();

  // The tree of an abi::Answer, whose content is in x_'s upper word.
  void InAnswer(Scope scope);

 private:
  struct Tree {
    size_t base;  // The member of the header that `offset` counts from.
    int offset;
    uint32_t nodes;
    Scope scope;
    std::optional<Key> key;  // Only for the map.
  };

  // From the root in w_'s lower word, with the number of levels in the upper.
  void Descend(const Tree& tree);
  void EmptyIfDenied(Reg value);
};

}  // namespace cushadow::sass
