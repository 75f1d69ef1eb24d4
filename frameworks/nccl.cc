// Stands in for NCCL's collectives, to learn their buffers.

#include <array>

#include "absl/container/flat_hash_map.h"
#include "base/guarded.h"
#include "base/locks.h"
#include "base/per_process.h"
#include "frameworks/torch_symbols.h"
#include "launch/races/collectives.h"

namespace cushadow::frameworks {
namespace {

using launch::OpenCollectives;
using NcclScope = OpenCollectives::Scope;

constexpr int kNcclSystemError = 2;

struct NcclFunctions {
  Mutex<rank::kTable> mutex;
  absl::flat_hash_map<std::pair<void*, const char*>, void*> by_caller ABSL_GUARDED_BY(mutex);
};

// A process may hold several copies of NCCL, so this looks where the loader would have.
void* NcclFunction(void* caller, const char* name) {
  NcclFunctions& known = PerProcess<NcclFunctions>();
  {
    const Lock lock(known.mutex);
    const auto found = known.by_caller.find(std::pair(caller, name));
    if (found != known.by_caller.end()) return found->second;
  }
  void* function = launch::RealDlsym(RTLD_NEXT, name);
  Dl_info place{};
  Dl_info own{};
  if (function == nullptr && dladdr(caller, &place) != 0)
    function = TorchSymbol<void*>(place.dli_fname, name);
  // The main program's own search begins with this library.
  if (function == nullptr ||
      (dladdr(function, &place) != 0 && dladdr(&kNcclSystemError, &own) != 0 &&
       place.dli_fbase == own.dli_fbase))
    function = TorchSymbol<void*>("libnccl.so.2", name);
  const Lock lock(known.mutex);
  if (function != nullptr) known.by_caller[std::pair(caller, name)] = function;
  return function;
}

template <class... Arguments>
int CallNccl(void* caller, const char* name, Arguments... arguments) {
  void* function = nullptr;
  Guarded([&] { function = NcclFunction(caller, name); });
  return function != nullptr ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...)
                             : kNcclSystemError;
}

// One call. Its buffers are counted in parts of `count` elements.
class Collective {
 public:
  Collective(void* caller, const char* name, size_t count, int type, void* communicator,
             CUstream stream)
      : caller_(caller), name_(name), stream_(stream) {
    constexpr std::array<uint64_t, 12> kBytesOfType{1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
    entered_ = Guarded([] { OpenCollectives::Enter(NcclScope::kCall); });
    // Alone, a rank makes plain copies.
    if (entered_ && communicator != nullptr && static_cast<size_t>(type) < kBytesOfType.size() &&
        CallNccl(caller, "ncclCommCount", communicator, &ranks_) == 0 && ranks_ > 1 &&
        CallNccl(caller, "ncclCommUserRank", communicator, &rank_) == 0)
      part_bytes_ = count * kBytesOfType[type];
    if (entered_) OpenCollectives::OfThisThread()->NoteRanks(ranks_);
  }
  Collective(const Collective&) = delete;
  Collective& operator=(const Collective&) = delete;
  ~Collective() {
    if (entered_) OpenCollectives::Leave(NcclScope::kCall);
  }

  int ranks() const { return ranks_; }
  int rank() const { return rank_; }
  bool IsOwnPart(const void* part, const void* whole) const {
    return Address(part) == Address(whole) + rank_ * part_bytes_;
  }

  void Reads(const void* buffer, int parts = 1) const { Add(buffer, 0, parts, false); }
  void Writes(void* buffer, int first = 0, int end = 1) const { Add(buffer, first, end, true); }

  template <class... Arguments>
  int Run(Arguments... arguments) const {
    return CallNccl(caller_, name_, arguments...);
  }

 private:
  void Add(const void* buffer, int first, int end, bool writes) const {
    if (part_bytes_ == 0) return;
    const Address begin(buffer);
    Guarded([&] {
      OpenCollectives::OfThisThread()->Add(
          name_, stream_, {begin + first * part_bytes_, begin + end * part_bytes_}, writes);
    });
  }

  void* caller_;
  const char* name_;
  CUstream stream_;
  bool entered_ = false;
  int ranks_ = 0;
  int rank_ = 0;
  uint64_t part_bytes_ = 0;
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): These are NCCL's names.
#pragma GCC visibility push(default)
extern "C" {

int ncclGroupStart() {
  const int result = CallNccl(__builtin_return_address(0), __func__);
  if (result == 0) Guarded([] { OpenCollectives::Enter(NcclScope::kGroup); });
  return result;
}

int ncclGroupEnd() {
  const bool entered = Guarded([] { OpenCollectives::Enter(NcclScope::kCall); });
  const int result = CallNccl(__builtin_return_address(0), __func__);
  if (entered) OpenCollectives::Leave(NcclScope::kCall);
  OpenCollectives::Leave(NcclScope::kGroup);
  return result;
}

int ncclAllReduce(const void* from, void* to, size_t count, int type, int operation,
                  void* communicator, CUstream stream) {
  const Collective call(__builtin_return_address(0), __func__, count, type, communicator, stream);
  call.Writes(to);
  call.Reads(from);
  return call.Run(from, to, count, type, operation, communicator, stream);
}

int ncclReduce(const void* from, void* to, size_t count, int type, int operation, int root,
               void* communicator, CUstream stream) {
  const Collective call(__builtin_return_address(0), __func__, count, type, communicator, stream);
  if (call.rank() == root) call.Writes(to);
  call.Reads(from);
  return call.Run(from, to, count, type, operation, root, communicator, stream);
}

int ncclReduceScatter(const void* from, void* to, size_t count, int type, int operation,
                      void* communicator, CUstream stream) {
  const Collective call(__builtin_return_address(0), __func__, count, type, communicator, stream);
  call.Writes(to);
  call.Reads(from, call.ranks());
  return call.Run(from, to, count, type, operation, communicator, stream);
}

int ncclAllGather(const void* from, void* to, size_t count, int type, void* communicator,
                  CUstream stream) {
  const Collective call(__builtin_return_address(0), __func__, count, type, communicator, stream);
  call.Writes(to, 0, call.rank());
  call.Writes(to, call.rank() + (call.IsOwnPart(from, to) ? 1 : 0), call.ranks());
  call.Reads(from);
  return call.Run(from, to, count, type, communicator, stream);
}

int ncclAlltoAll(const void* from, void* to, size_t count, int type, void* communicator,
                 CUstream stream) {
  const Collective call(__builtin_return_address(0), __func__, count, type, communicator, stream);
  call.Writes(to, 0, call.ranks());
  call.Reads(from, call.ranks());
  return call.Run(from, to, count, type, communicator, stream);
}

int ncclBroadcast(const void* from, void* to, size_t count, int type, int root, void* communicator,
                  CUstream stream) {
  const Collective call(__builtin_return_address(0), __func__, count, type, communicator, stream);
  if (call.rank() != root || from != to) call.Writes(to);
  if (call.rank() == root) call.Reads(from);
  return call.Run(from, to, count, type, root, communicator, stream);
}

int ncclBcast(void* buffer, size_t count, int type, int root, void* communicator, CUstream stream) {
  const Collective call(__builtin_return_address(0), __func__, count, type, communicator, stream);
  call.rank() == root ? call.Reads(buffer) : call.Writes(buffer);
  return call.Run(buffer, count, type, root, communicator, stream);
}

// NCCL skips a transfer from a rank to itself that would change nothing.
int ncclSend(const void* from, size_t count, int type, int peer, void* communicator,
             CUstream stream) {
  const Collective call(__builtin_return_address(0), __func__, count, type, communicator, stream);
  if (peer != call.rank()) call.Reads(from);
  return call.Run(from, count, type, peer, communicator, stream);
}

int ncclRecv(void* to, size_t count, int type, int peer, void* communicator, CUstream stream) {
  const Collective call(__builtin_return_address(0), __func__, count, type, communicator, stream);
  if (peer != call.rank()) call.Writes(to);
  return call.Run(to, count, type, peer, communicator, stream);
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)

}  // namespace cushadow::frameworks
