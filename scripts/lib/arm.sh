# Builds for aarch64 on an x86-64 Debian, and runs the result under qemu-user. Sourced after deps.sh.

arm=$build/aarch64

# Builds in $arm, and leaves the wheel in $arm/tests/wheel.
build_arm_wheel() {
  need_build_tools
  need_packages g++-aarch64-linux-gnu
  need_wheels scikit-build-core==0.11.6
  need_source abseil
  deps=$arm/deps debian_architecture=arm64 need_static_libraries
  rm -rf "$arm/tests/wheel"
  quietly env _PYTHON_HOST_PLATFORM=linux-aarch64 \
    "$venv/bin/pip" wheel --no-build-isolation --no-deps --wheel-dir="$arm/tests/wheel" "$root" \
    --config-settings={build-dir="$arm",cmake.define.CUSHADOW_CUDA="$cuda"} \
    --config-settings=cmake.define.CMAKE_TOOLCHAIN_FILE="$root/cmake/aarch64.cmake" \
    --config-settings=cmake.define.CMAKE_PREFIX_PATH="$arm/deps/prefix/usr" \
    --config-settings=cmake.define.CUSHADOW_ABSEIL_SOURCE="$deps/abseil" "$@"
}

# Unpacks Debian's Python and what it needs into $QEMU_LD_PREFIX, and GoogleTest for the build.
need_arm_system() {
  need_packages qemu-user-static util-linux mount binutils-multiarch
  export QEMU_LD_PREFIX=$arm/deps/system
  [[ -d $QEMU_LD_PREFIX ]] && return 0
  say "fetching Python for aarch64"
  local package deps=$arm/deps debian_architecture=arm64
  own_apt install -y --download-only --no-install-recommends -o Debug::NoLocking=1 python3 libstdc++6
  mkdir -p "$deps/prefix" "$QEMU_LD_PREFIX.partial"
  for package in "$deps"/apt/cache/archives/*.deb; do dpkg-deb -x "$package" "$QEMU_LD_PREFIX.partial"; done
  own_apt download libgtest-dev libgmock-dev
  for package in "$deps"/apt/fetched/*.deb; do dpkg-deb -x "$package" "$deps/prefix"; done
  # qemu would show these in the place of the machine's own.
  rm -rf "$QEMU_LD_PREFIX.partial"/{etc,var,bin,sbin}
  mv "$QEMU_LD_PREFIX.partial" "$QEMU_LD_PREFIX"
}

# emulated COMMAND...: runs it where aarch64 programs can start each other. Unless the system hands
# them to qemu already, that takes a private namespace, and Linux 6.7.
emulated() {
  if "$QEMU_LD_PREFIX/usr/bin/python3" -c '' 2>/dev/null; then
    "$@"
  else
    mkdir -p "$arm/binfmt"
    # shellcheck disable=SC2016
    unshare --map-root-user --mount sh -ec 'mount -t binfmt_misc none "$0"
      cat /usr/lib/binfmt.d/qemu-aarch64.conf >"$0/register"; exec "$@"' "$arm/binfmt" "$@"
  fi
}
