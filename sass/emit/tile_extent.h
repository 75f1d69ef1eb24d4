#pragma once

#include <array>
#include <vector>

#include "sass/emit/assembler.h"
#include "sass/isa/encode.h"
#include "sass/isa/memory_access.h"

namespace cushadow::sass {

// Emits code that finds what a TMA instruction touches, from its tensor map and coordinates. It
// leaves the map's base and the first and last byte in the frame, and clears `touches` if the tile
// lies outside the tensor map. Overwrites `pairs` and `scratch`.
// On its first `whole_axes` axes, the tile counts as taking every index.
void EmitTileExtent(const MemoryAccess& access, int whole_axes, Scope scope,
                    const std::array<Reg, 6>& pairs, Pred touches, Pred scratch, Assembler& out);

// A tile's slice is its matrix, or in a tensor map of two axes its rows.
int WholeAxesOfSlice(const MemoryAccess& access);
// Computes a hash of the tile's tensor map and its other indices. It is odd, unlike a map's
// address.
std::vector<Instruction> SliceKey(Reg dest, const MemoryAccess& access);

}  // namespace cushadow::sass
