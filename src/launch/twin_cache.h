// Keeps twins on disk, by the content of their cubin and the build of cushadow.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "base/disk_cache.h"
#include "sass/rewriter.h"

namespace cushadow::launch {

// The one that the options name. Under the BuildLock.
DiskCache& TheCache();

// As sass::Rewrite, with the addresses filled in. Under the BuildLock.
absl::StatusOr<sass::TwinImage> RewriteOrRecall(const sass::Cubin& cubin, const std::string& name,
                                                const sass::Linkage& linkage,
                                                const sass::Variant& variant);

}  // namespace cushadow::launch
