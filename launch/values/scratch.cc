#include "launch/values/scratch.h"

#include <algorithm>
#include <bit>

#include "launch/driver/driver.h"
#include "sass/image/bytes.h"

namespace cushadow::launch {
namespace {

// The driver's own needs, such as a module or a larger stack, cannot make the copies give way.
bool LeavesEnough(uint64_t bytes) {
  constexpr uint64_t kPlenty = 768 << 20;
  size_t free = 0;
  size_t total = 0;
  return CUSHADOW_DRIVER(cuMemGetInfo)(&free, &total) == CUDA_SUCCESS &&
         free >= bytes + std::min<uint64_t>(kPlenty, total / 8);
}

}  // namespace

std::shared_ptr<Scratch::Copy> Scratch::Take(const std::shared_ptr<Context>& context,
                                             shadow::Range original) {
  // Four sizes for each power of two.
  const uint64_t needed = original.end - original.begin + 32;
  const uint64_t bytes = sass::RoundUp(needed, std::max<uint64_t>(std::bit_floor(needed) / 4, 512));
  for (auto each = spare_.lower_bound(bytes); each != spare_.end() && each->first <= 2 * bytes;
       ++each) {
    if (each->second.context != context) continue;
    spare_bytes_ -= each->first;
    return std::make_shared<Copy>(*this, std::move(spare_.extract(each).mapped()), original);
  }
  CUdeviceptr address = 0;
  if (!LeavesEnough(bytes) && !(Release() && LeavesEnough(bytes))) return nullptr;
  if (CUSHADOW_DRIVER(cuMemAlloc)(&address, bytes) != CUDA_SUCCESS) return nullptr;
  taken_[context] += bytes;
  return std::make_shared<Copy>(*this, Piece{context, address, bytes}, original);
}

void Scratch::Free(const Piece& piece) {
  spare_bytes_ -= piece.bytes;
  taken_[piece.context] -= piece.bytes;
  if (taken_[piece.context] == 0) taken_.erase(piece.context);
  if (piece.context->destroyed()) return;
  const ScopedContext scope(piece.context->handle());
  CUSHADOW_DRIVER(cuMemFree)(piece.address);
}

bool Scratch::Release() {
  const bool any = !spare_.empty();
  for (const auto& [bytes, piece] : std::exchange(spare_, {})) Free(piece);
  return any;
}

void Scratch::Trim() {
  while (HasSurplus()) Free(spare_.extract(std::prev(spare_.end())).mapped());
}

uint64_t Scratch::BytesOn(int device) const {
  uint64_t total = 0;
  for (const auto& [context, bytes] : taken_)
    total += context->device() == device && !context->destroyed() ? bytes : 0;
  return total;
}

}  // namespace cushadow::launch
