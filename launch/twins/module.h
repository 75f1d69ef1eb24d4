#pragma once

#include <cuda.h>

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "base/locks.h"
#include "launch/driver/context.h"
#include "launch/twins/code.h"
#include "launch/twins/jit.h"
#include "shadow/allocation_map.h"

namespace cushadow::launch {

// Held while a twin is being built, so that only one is at a time.
Mutex<rank::kBuild>& BuildLock();

// A module or library that the program loaded, untouched, with the image that it came from.
class Module {
 public:
  // `borrowed` says that the program keeps the image for as long as the module.
  Module(void* handle, bool is_library, std::string_view image, bool borrowed, JitOptions jit);

  bool is_library() const { return is_library_; }

  // What the driver runs for this kernel; it lasts as long as the module. If the image has none,
  // the driver must compile it again, which may wait for running kernels.
  absl::StatusOr<Code*> CodeOf(std::string_view kernel, const Context& context, bool may_compile)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(rank::kBuild);

  // Of its variables in the current context, which this enters in the shadow map, and of the
  // functions that were found.
  sass::SymbolAddresses Addresses(const sass::Directory& directory,
                                  const std::shared_ptr<Context>& context)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(rank::kBuild);

  // Of the kernels that `parent` may launch, in the current context.
  sass::SymbolAddresses Descriptors(const std::string& parent, const sass::Directory& directory,
                                    const Context& context)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(rank::kBuild);

  // Reads functions' addresses from the variables that are initialised with them. Only the first
  // call for a context counts, and it must come before anything can change those: a launch, or
  // the program's learning where one is. Without code, no function will be known.
  void FindFunctions(const Code* code, const std::shared_ptr<Context>& context)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(rank::kBuild);
  void FindFunctions(const std::shared_ptr<Context>& context)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(rank::kBuild);
  bool HasFunctionAt(uint64_t address, const std::shared_ptr<Context>& context)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(rank::kBuild);

  void ForgetEndedContexts() ABSL_EXCLUSIVE_LOCKS_REQUIRED(rank::kBuild);

  // The rest needs no lock.

  // Until the program asks for a variable's address, its constants have their initial values.
  void NoteVariableExposed() { exposed_ = true; }
  bool variables_exposed() const { return exposed_; }

  // What owns a variable in the shadow map. A library has one of each in every context, except of
  // the managed ones, for which `context` is null.
  const void* OwnerOfVariables(CUcontext context);
  // Takes them out of the map: all, or those that ended with a context.
  void RetireVariables(std::optional<CUcontext> context, shadow::Epoch seen);

 private:
  absl::StatusOr<Code*> CodeIn(const sass::ImageEntry& entry)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(rank::kBuild);
  absl::StatusOr<Code*> Compile(const std::optional<sass::ImageEntry>& ptx, int architecture)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(rank::kBuild);
  uint64_t Locate(const std::string& name);  // 0 if the driver does not know it.
  sass::SymbolAddresses Variables(const sass::Directory& directory,
                                  const std::shared_ptr<Context>& context)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(rank::kBuild);

  void* const handle_;
  const bool is_library_;
  const std::string copy_;
  const std::string_view image_;
  const JitOptions jit_;
  std::atomic<bool> exposed_{false};
  Mutex<rank::kOwner> owners_mutex_;
  std::set<CUcontext> owners_
      ABSL_GUARDED_BY(owners_mutex_);  // Each element's address is an owner.

  std::map<int, std::string> compiled_ ABSL_GUARDED_BY(rank::kBuild);  // By architecture.
  absl::flat_hash_map<const char*, std::shared_ptr<Code>> code_
      ABSL_GUARDED_BY(rank::kBuild);  // By its entry's payload.
  absl::flat_hash_map<std::pair<std::shared_ptr<Context>, std::string>, uint64_t> addresses_
      ABSL_GUARDED_BY(rank::kBuild);
  absl::flat_hash_map<std::shared_ptr<Context>, sass::SymbolAddresses> functions_
      ABSL_GUARDED_BY(rank::kBuild);
};

// Enters a module variable in the shadow map, unless it is there already.
void TrackVariable(Module* module, Address address, uint64_t bytes);

}  // namespace cushadow::launch
