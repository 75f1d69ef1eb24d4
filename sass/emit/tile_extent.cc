#include "sass/emit/tile_extent.h"

#include <algorithm>

#include "sass/abi/slow_frame.h"
#include "sass/abi/tensor_map.h"

namespace cushadow::sass {
namespace {

using enum Compare;
using enum Width;

class ExtentWriter {
 public:
  ExtentWriter(const MemoryAccess& access, int whole_axes, Scope scope,
               const std::array<Reg, 6>& pairs, Pred touches, Pred test, Assembler& out)
      : access_(access),
        whole_axes_(whole_axes),
        scope_(scope),
        touches_(touches),
        test_(test),
        out_(out),
        product_(pairs[0]),
        first_(pairs[1]),
        last_(pairs[2]),
        low_(pairs[3]),
        high_(low_.high()),
        x_(pairs[4]),
        map_(pairs[5]) {}

  void Emit() {
    out_.Emit(Mov(map_, access_.uniform_base));
    out_.Emit(Mov(map_.high(), access_.uniform_base.high()));
    Load(k64, first_, offsetof(TensorMap, base));
    for (int axis = 0; axis < access_.rank; ++axis) {
      LoadAxis(axis);
      FindIndices(axis);
      if (axis == 0) {
        out_.Emit(StoreFrame(k64, frame::kBase, first_));
        out_.Emit(Mov(last_, first_));
        out_.Emit(Mov(last_.high(), first_.high()));
        AddElements();
      } else {
        AddStrides(axis);
      }
    }
    out_.Emit(StoreFrame(k64, frame::kFirst, first_));
    out_.Emit(StoreFrame(k64, frame::kLast, last_));
  }

 private:
  void Load(Width width, Reg dest, size_t member) {
    out_.Emit(LoadGlobal(width, scope_, dest, map_, static_cast<int>(member)).If(touches_));
  }

  void KeepBits(Reg word, int first, int count) {
    out_.Emit(ShiftRight(word, word, first));
    out_.Emit(And(word, word, Imm{(1 << count) - 1}));
  }

  // A gather of pixels counts as using its whole map.
  bool IsWhole(int axis) const { return access_.gathers || axis < whole_axes_; }

  // All at once, so that the warp waits for memory only once.
  void LoadAxis(int axis) {
    constexpr size_t kSteps = offsetof(TensorMap, steps_and_box);
    Load(k32, IsWhole(axis) ? high_ : limit_,
         offsetof(TensorMap, last_indices) + sizeof(uint32_t) * axis);
    if (!IsWhole(axis)) Load(k32, high_, axis == 0 ? kSteps : offsetof(TensorMap, box));
    if (axis == 0) return Load(k32, x_, offsetof(TensorMap, format));
    if (!IsWhole(axis)) Load(k32, step_, kSteps);
    Load(k32, x_, offsetof(TensorMap, strides) + sizeof(uint32_t) * (axis - 1));
    Load(k32, x_.high(), offsetof(TensorMap, stride_tops));
  }

  // The first and last index on this axis.
  void FindIndices(int axis) {
    if (IsWhole(axis)) return out_.Emit(Mov(low_, kRZ));
    KeepBits(high_, axis == 0 ? 24 : 8 * (axis - 1), 8);
    out_.Emit(Mov(low_, UReg{access_.extent.index + axis}));
    out_.Emit(Add(high_, high_, low_));
    out_.Emit(Signed(Setp(test_, kLt, low_, kRZ)));
    out_.Emit(Signed(Setp(touches_, kGe, high_, kRZ, Combine::kAnd, touches_)).If(test_));
    out_.Emit(Select(low_, low_, kRZ, !test_));
    out_.Emit(Setp(touches_, kLe, low_, limit_, Combine::kAnd, touches_));
    out_.Emit(Setp(test_, kLt, high_, limit_));
    out_.Emit(Select(high_, high_, limit_, test_));
    if (axis == 0) return;
    // With a step of n, up to n - 1 indices at the end are passed over.
    KeepBits(step_, 3 * axis, 3);
    out_.Emit(Subtract(high_, high_, step_));
    out_.Emit(Signed(Setp(test_, kGt, high_, low_)));
    out_.Emit(Select(high_, high_, low_, test_));
  }

  void AddElements() {
    const Reg bytes = x_;
    KeepBits(bytes, TensorMap::kTypeShift, 4);
    out_.Emit(Setp(test_, kLt, bytes, Imm{TensorMap::kTypes}));
    out_.Emit(Add(bytes, bytes, bytes));
    out_.Emit(ShiftRightBy(bytes, Imm{TensorMap::kTypeSizes}, bytes));
    out_.Emit(And(bytes, bytes, Imm{3}));
    out_.Emit(MultiplyAdd(bytes, bytes, Imm{-1}, kRZ));
    out_.Emit(Add(bytes, bytes, Imm{3}));
    out_.Emit(ShiftRightBy(bytes, Imm{8}, bytes));
    out_.Emit(MultiplyAddWide(first_, low_, bytes, first_, false).If(test_));
    out_.Emit(MultiplyAddWide(last_, high_, bytes, last_, false).If(test_));
    out_.Emit(Add(bytes, bytes, Imm{-1}));
    out_.Emit(MultiplyAddWide(last_, bytes, Imm{1}, last_, false).If(test_));
  }

  void AddStrides(int axis) {
    KeepBits(x_.high(), 4 * (axis - 1), 4);
    for (const auto& [sum, index] : {std::pair(first_, low_), std::pair(last_, high_)}) {
      out_.Emit(MultiplyAddWide(product_, index, x_, kRZ, false));
      out_.Emit(MultiplyAdd(product_.high(), index, x_.high(), product_.high()));
      out_.Emit(MultiplyAddWide(sum, product_, Imm{TensorMap::kStrideUnit}, sum, false));
      out_.Emit(MultiplyAdd(sum.high(), product_.high(), Imm{TensorMap::kStrideUnit}, sum.high()));
    }
  }

  const MemoryAccess& access_;
  const int whole_axes_;
  const Scope scope_;
  const Pred touches_, test_;
  Assembler& out_;
  const Reg product_, first_, last_, low_, high_, x_, map_;
  const Reg limit_ = product_;  // These two serve before an axis has its product.
  const Reg step_ = product_.high();
};

}  // namespace

void EmitTileExtent(const MemoryAccess& access, int whole_axes, Scope scope,
                    const std::array<Reg, 6>& pairs, Pred touches, Pred scratch, Assembler& out) {
  ExtentWriter(access, whole_axes, scope, pairs, touches, scratch, out).Emit();
}

int WholeAxesOfSlice(const MemoryAccess& access) { return std::min(2, access.rank - 1); }

std::vector<Instruction> SliceKey(Reg dest, const MemoryAccess& access) {
  constexpr int64_t kOddFactor = 0x61c88647;
  constexpr int64_t kEvenFactor = 0x3c6ef372;
  const auto index = [&](int axis) { return UReg{access.extent.index + axis}; };
  std::vector code{Mov(dest, index(WholeAxesOfSlice(access)))};
  for (int axis = WholeAxesOfSlice(access) + 1; axis < access.rank; ++axis)
    code.insert(code.end(),
                {MultiplyAdd(dest, dest, Imm{kOddFactor}, kRZ), Add(dest, dest, index(axis))});
  code.insert(code.end(), {MultiplyAdd(dest, dest, Imm{kEvenFactor}, kRZ),
                           Add(dest, dest, access.uniform_base), Add(dest, dest, Imm{1})});
  return code;
}

}  // namespace cushadow::sass
