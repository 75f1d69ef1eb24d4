// Device memory for copies of the program's.
#pragma once

#include <cuda.h>

#include <map>
#include <memory>

#include "launch/driver/context.h"
#include "shadow/range.h"

namespace cushadow::launch {

// Keeps the memory that it was given back, since the driver's free waits for the device. One thread
// at a time.
class Scratch {
 public:
  struct Piece {
    std::shared_ptr<Context> context;
    CUdeviceptr address = 0;
    uint64_t bytes = 0;
  };

  // Room for one range, with the same place in a chunk of 16 bytes. Must not outlive its Scratch.
  class Copy {
   public:
    Copy(Scratch& owner, Piece piece, shadow::Range original)
        : owner_(owner), piece_(std::move(piece)), original_(original) {}
    Copy(const Copy&) = delete;
    Copy& operator=(const Copy&) = delete;
    ~Copy() {
      owner_.spare_bytes_ += piece_.bytes;
      owner_.spare_.emplace(piece_.bytes, std::move(piece_));
    }

    Address Of(Address original) const {
      return Address(piece_.address) + original_.begin % 16 + (original - original_.begin);
    }
    const Context& context() const { return *piece_.context; }

   private:
    Scratch& owner_;
    Piece piece_;
    const shadow::Range original_;
  };

  // In the current context, while the device is idle. Null if the program may need the memory.
  std::shared_ptr<Copy> Take(const std::shared_ptr<Context>& context, shadow::Range original);

  // Frees what no Copy holds, and returns whether there was any.
  bool Release();
  // Whether so much is kept that other processes may miss it.
  bool HasSurplus() const { return spare_bytes_ > kMostSpare; }
  // Frees that, while the device is idle.
  void Trim();
  uint64_t BytesOn(int device) const;

 private:
  static constexpr uint64_t kMostSpare = 1 << 30;

  void Free(const Piece& piece);

  std::multimap<uint64_t, Piece> spare_;  // By size.
  uint64_t spare_bytes_ = 0;
  std::map<std::shared_ptr<Context>, uint64_t> taken_;
};

}  // namespace cushadow::launch
