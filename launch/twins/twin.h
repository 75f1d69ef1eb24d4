#pragma once

#include <cuda.h>

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "launch/driver/context.h"
#include "launch/twins/module.h"
#include "launch/twins/seams.h"
#include "report/finding.h"
#include "sass/abi/twin_layout.h"

namespace cushadow::launch {

inline constexpr sass::Variant kBare{.bare = true};

// What the program has set on a kernel. cuDNN sets an attribute before each launch.
struct Settings {
  uint64_t version = 1;               // Counts the changes.
  uint64_t attributes = 0;            // A bit for each that was ever set.
  std::optional<CUfunc_cache> cache;  // Unlike attributes, it cannot be read back.
};

// Whether a module may be loaded into the context now. Only the launches in flight can tell.
using MayLoad = bool (*)(Context& context);

// A kernel's twin, loaded in one context. Thread-safe once built.
class Twin {
 public:
  // Rewrites and loads a twin. A failure with absl::StatusCode::kUnavailable
  // may not recur. `called` is as in sass::Linkage.
  static absl::StatusOr<std::shared_ptr<Twin>> Build(Module& module, const std::string& name,
                                                     const std::shared_ptr<Context>& context,
                                                     const sass::Variant& variant,
                                                     const std::vector<uint64_t>& called,
                                                     MayLoad may_load_into)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(rank::kBuild);

  // Whether some kernel that has run can call malloc.
  static bool DeviceHeapInUse();
  // The same, for one that does not post its calls.
  static bool HeapIsUsedUnseen();

  // Null only if the kernel has nothing to check: then the original is as checked as can be.
  CUfunction function() const { return function_; }
  const std::string& name() const { return name_; }
  const sass::TwinLayout& layout() const { return layout_; }
  const Context& context() const { return *context_; }

  report::SharedMemory Shared(uint32_t dynamic_bytes) const {
    return {shared_.begin, shared_.static_bytes, dynamic_bytes};
  }

  // The first shared address that a block may not use.
  uint32_t SharedLimit(uint32_t dynamic_bytes) const;
  // Where the original's __constant__ variables begin, or 0.
  uint64_t constants_address() const { return constants_address_; }
  Seams& seams() const { return seams_; }

  // For each root that is a module variable, its address; otherwise, or if it is unknown, 0.
  const std::vector<Address>& variable_roots() const { return variable_roots_; }

  // Takes over what the program has set on the original.
  bool HasAttributes(uint64_t version) const { return attributes_version_ == version; }
  void CopyAttributes(CUfunction original, const Settings& settings);

  // The address of the last function that it called but does not have, or 0.
  uint64_t stray_call() const { return stray_call_.load(std::memory_order_relaxed); }
  void NoteStrayCall(uint64_t address) const { stray_call_ = address; }

  bool has_constants() const { return !constants_.empty(); }

  // Queues copies of the original's __constant__ variables to the twin's own bank.
  absl::Status CopyConstants(CUstream stream) const;

  void Unload();

 private:
  struct Constant {
    CUdeviceptr twin, original;
    size_t bytes;
  };

  static absl::StatusOr<std::shared_ptr<Twin>> BuildFrom(Module& module, Code& code,
                                                         const std::string& name,
                                                         const std::shared_ptr<Context>& context,
                                                         const sass::Linkage& linkage,
                                                         const sass::Variant& variant)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(rank::kBuild);
  absl::Status Load(const std::string& image);
  absl::Status FindVariables(Module& module, const sass::TwinImage& image,
                             sass::SymbolAddresses variables)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(rank::kBuild);
  absl::Status FindConstants(const sass::Directory& directory,
                             const sass::SymbolAddresses& variables);

  std::string name_;
  std::shared_ptr<Context> context_;
  CUmodule module_ = nullptr;
  CUfunction function_ = nullptr;
  sass::TwinLayout layout_;
  report::SharedMemory shared_;
  std::vector<Address> variable_roots_;
  std::vector<Constant> constants_;
  uint64_t constants_address_ = 0;
  mutable Seams seams_;
  std::atomic<uint64_t> attributes_version_{0};
  mutable std::atomic<uint64_t> stray_call_{0};
};

}  // namespace cushadow::launch
