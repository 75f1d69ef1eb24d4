#pragma once

#include <cuda.h>

#include <atomic>
#include <bit>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "base/locks.h"
#include "base/options.h"
#include "launch/driver/context.h"
#include "launch/twins/module.h"
#include "launch/twins/searches.h"
#include "launch/twins/twin.h"

namespace cushadow::launch {

// One of the program's kernels, under however many handles, and its twins. Thread-safe.
class Kernel {
 public:
  // `module` is null if we never saw it loaded.
  Kernel(std::shared_ptr<Module> module, std::string name)
      : module_(std::move(module)),
        name_(std::make_shared<const std::string>(std::move(name))),
        selected_(ProcessOptions().Selects(*name_)) {}

  const std::string& name() const { return *name_; }
  // For launches in the History that outlive the kernel, and must not keep its module's image.
  const std::shared_ptr<const std::string>& shared_name() const { return name_; }
  // Whether it passes the filters on names.
  bool selected() const { return selected_; }
  // Of its launches that the options leave out.
  std::atomic<int64_t>& left_out();
  bool variables_exposed() const { return module_ && module_->variables_exposed(); }

  // The twin of that variant or, without one, the last with checks that was asked for. Built when
  // first needed.
  absl::StatusOr<std::shared_ptr<Twin>> TwinIn(const std::shared_ptr<Context>& context,
                                               std::optional<sass::Variant> variant,
                                               MayLoad may_load_into);

  // After a stray call of `twin`: one that has that function too, if it can be built, or else
  // `twin`.
  std::shared_ptr<Twin> Extend(const std::shared_ptr<Context>& context,
                               const std::shared_ptr<Twin>& twin, MayLoad may_load_into);

  // Whether a checked launch of it has written through a pointer that is not among its parameters.
  std::atomic<bool>& writes_unknown() { return writes_unknown_; }

  Searches& searches() { return searches_; }

  // For a kernel without a twin. Empty if they are unknown.
  const std::vector<sass::Parameter>& ParametersIn(const Context& context);

  // Searching the freed allocations is slow, so a kernel gets ever fewer searches.
  bool MaySearchForStale() {
    return ++stale_searches_ < 32 || std::has_single_bit(stale_searches_.load());
  }

  void CopyAttributes(Twin& twin, CUfunction handle);

  // Brings a twin up to date with its original, for a launch of `handle` on `stream`.
  absl::Status Refresh(Twin& twin, CUfunction handle, CUstream stream);

  // One call of the program's. A function's handle is for one device.
  struct SetAttribute {
    void* handle = nullptr;
    CUfunction_attribute attribute{};
    int value = 0;
    CUdevice device = 0;

    bool operator==(const SetAttribute&) const = default;
  };
  void NoteSet(const SetAttribute& call);
  void NoteSet(CUfunc_cache cache);
  void UnloadTwins();
  void ForgetEndedContexts();

 private:
  struct Built {
    std::shared_ptr<Context> context;
    sass::Variant variant;
    absl::StatusOr<std::shared_ptr<Twin>> twin;
  };

  std::optional<absl::StatusOr<std::shared_ptr<Twin>>> Known(const Context& context,
                                                             std::optional<sass::Variant> variant);

  const std::shared_ptr<Module> module_;
  const std::shared_ptr<const std::string> name_;
  const bool selected_;
  std::atomic<std::atomic<int64_t>*> left_out_{nullptr};

  // The functions that its twins have because it called them, and all that it
  // called.
  std::vector<uint64_t> called_ ABSL_GUARDED_BY(rank::kBuild);
  absl::flat_hash_set<uint64_t> tried_calls_ ABSL_GUARDED_BY(rank::kBuild);

  SpinLock mutex_;
  std::vector<Built> twins_
      ABSL_GUARDED_BY(mutex_);  // The last with checks that was asked for comes first.
  std::vector<Built> replaced_ ABSL_GUARDED_BY(mutex_);
  Searches searches_;
  std::atomic<bool> writes_unknown_{false};
  std::once_flag parameters_read_;
  std::vector<sass::Parameter> parameters_;
  std::atomic<uint64_t> stale_searches_{0};
  Settings settings_ ABSL_GUARDED_BY(mutex_);
  std::vector<SetAttribute> last_set_ ABSL_GUARDED_BY(mutex_);    // One for each attribute.
  std::atomic<uint64_t> attributes_version_{Settings().version};  // To be read without the lock.
};

}  // namespace cushadow::launch
