# Installs what the scripts need. Sourced by them; every function is quick when there is nothing to do.
# System packages come from apt, and everything else goes under build/deps.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
build=$root/build
deps=$build/deps
venv=$deps/venv
newest_cuda=$deps/newest/nvidia/cu13
processor=$(uname -m)

say() { printf 'cushadow: %s\n' "$*" >&2; }
die() { say "$@"; exit 1; }

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
  local log
  log=$(mktemp)
  "$@" >"$log" 2>&1 || { cat "$log" >&2; rm "$log"; die "failed: $*"; }
  rm "$log"
}

need_platform() {
  [[ $(uname -sm) =~ ^Linux\ (x86_64|aarch64)$ ]] ||
    die "only Linux on x86-64 and aarch64 is supported, not $(uname -sm)"
  command -v apt-get >/dev/null ||
    die "these scripts need Debian or Ubuntu; docs/development.md shows how to build elsewhere"
}

as_root() { if ((EUID)); then sudo "$@"; else "$@"; fi; }

update_package_lists() {
  as_root apt-get update -qq >&2 || say "some package lists could not be updated"
}

need_packages() {
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || command -v sudo >/dev/null || die "please run as root: apt-get install ${missing[*]}"
  say "installing ${missing[*]}"
  update_package_lists
  quietly as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y --no-install-recommends "${missing[@]}"
}

# Sets $llvm to the newest release that apt has, up to 22. That one skips the libraries' headers,
# which makes it twice as fast.
need_clang_tidy() {
  apt-cache show clang-tidy-22 &>/dev/null || update_package_lists
  for llvm in {22..14}; do
    apt-cache show "clang-tidy-$llvm" &>/dev/null && break
  done
  need_packages "clang-tidy-$llvm" "clang-$llvm"
}

need_wheels() {
  if [[ ! -x $venv/bin/pip ]]; then
    need_packages python3 python3-venv ca-certificates
    quietly /usr/bin/python3 -m venv --clear "$venv"
  fi
  local wheel missing=()
  for wheel; do grep -qsxF "$wheel" "$venv/installed" || missing+=("$wheel"); done
  ((${#missing[@]})) || return 0
  say "installing ${missing[*]}"
  quietly "$venv/bin/pip" install --no-compile "${missing[@]}"
  printf '%s\n' "${missing[@]}" >>"$venv/installed"
}

# own_apt ARGUMENT...: apt-get, with lists of its own under $deps, so that it needs no root.
# $debian_architecture may name another than this machine's.
own_apt() {
  local apt=$deps/apt
  local options=(-o "Dir::State::Lists=$apt/lists" -o "Dir::Cache=$apt/cache" -o Dir::State::status=/dev/null
    -o "Dir::Etc::SourceList=$apt/sources.list" -o "Dir::Etc::SourceParts=$apt/none")
  [[ -z ${debian_architecture:-} ]] || options+=(-o "APT::Architecture=$debian_architecture"
    -o "APT::Architectures=$debian_architecture")
  if [[ ${fresh_lists:-} != "$apt" ]]; then
    mkdir -p "$apt"/{lists/partial,cache/archives/partial,none}
    local codename
    codename=$(. /etc/os-release && echo "${UBUNTU_CODENAME:-$VERSION_CODENAME}")
    # shellcheck disable=SC2016  # The fields are apt's own.
    apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE) $(COMPONENT)' |
      awk -v codename="$codename" '$2 == codename && $3 ~ /^(main|universe)$/ {
        print "deb", $0; print "deb-src", $0 }' | sort -u >"$apt/sources.list"
    [[ -s $apt/sources.list ]] || die "apt has no source for $codename"
    # A third party's repository may have no sources; the next step tells whether that matters.
    apt-get "${options[@]}" update >/dev/null 2>&1 || true
    fresh_lists=$apt
  fi
  rm -rf "$apt/fetched" && mkdir "$apt/fetched"
  (cd "$apt/fetched" && quietly apt-get "${options[@]}" "$@")
}

# need_source PACKAGE: unpacks the distribution's source package into $deps/PACKAGE.
# The distribution's static archives cannot go into a shared object, so we compile our own.
need_source() {
  [[ -d $deps/$1 ]] && return 0
  say "fetching the source of $1"
  own_apt source --download-only "$1"
  mkdir "$deps/apt/fetched/tree"
  tar -xf "$deps/apt/fetched/$1"_*.orig.tar.?z -C "$deps/apt/fetched/tree" --strip-components=1
  mv "$deps/apt/fetched/tree" "$deps/$1"
}

# Builds libunwind without its _Unwind_* functions, which would take over the program's exceptions.
need_libunwind() {
  [[ -f $deps/prefix/lib/libunwind.a ]] && return 0
  need_source libunwind
  say "building libunwind"
  (
    cd "$deps/libunwind" || exit
    [[ -x configure ]] || { need_packages autoconf automake libtool && quietly autoreconf -i; }
    quietly ./configure --prefix="$deps/prefix" --with-pic CFLAGS="-O2 -fcommon" \
      --disable-{shared,cxx-exceptions,coredump,ptrace,setjmp,tests,documentation} \
      --disable-{minidebuginfo,zlibdebuginfo,weak-backtrace}
    quietly make -j"$(nproc)" install
  )
}

need_build_tools() {
  need_platform
  need_packages g++ make cmake ninja-build xz-utils libgtest-dev libgmock-dev
  need_cuda
}

need_static_libraries() {
  local package packages=(libzstd-dev liblz4-dev nlohmann-json3-dev libxxhash-dev libdw-dev
    libelf-dev zlib1g-dev libbz2-dev liblzma-dev)
  if ! grep -qsxF "${packages[*]}" "$deps/prefix/unpacked"; then
    say "fetching ${packages[*]}"
    own_apt download "${packages[@]}"
    mkdir -p "$deps/prefix"
    for package in "$deps"/apt/fetched/*.deb; do dpkg-deb -x "$package" "$deps/prefix"; done
    echo "${packages[*]}" >"$deps/prefix/unpacked"
  fi
}

# All that the product links, under $deps/abseil, $deps/prefix and $deps/prefix/usr.
need_libraries() {
  need_static_libraries
  need_source abseil
  [[ $processor != x86_64 ]] || need_libunwind
}

# Sets $cuda to CUDA 13.0: the installed one, or else NVIDIA's wheels.
need_cuda() {
  if nvcc --version 2>/dev/null | grep -q 'release 13\.0,'; then
    cuda=$(dirname "$(dirname "$(readlink -f "$(command -v nvcc)")")")
    [[ -f $cuda/include/cupti.h || -f $cuda/extras/CUPTI/include/cupti.h ]] && return 0
  fi
  need_wheels nvidia-cuda-nvcc==13.0.88 nvidia-cuda-crt==13.0.88 nvidia-nvvm==13.0.88 \
    nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85 nvidia-cuda-cupti==13.0.85
  cuda=$(echo "$venv"/lib/python3*/site-packages/nvidia/cu13)
}

# The newest compiler, disassembler and headers, in $newest_cuda. Their files would replace CUDA 13.0's
# in the environment.
need_newest_cuda() {
  local wheels=(nvidia-{cuda-nvcc,cuda-crt,nvvm}==13.5.37 nvidia-{cuda-runtime,cuda-nvdisasm,nvtx}==13.5.76
    nvidia-cuda-cccl==13.3.5.0.6)
  grep -qsxF "${wheels[*]}" "$deps/newest/installed" && return 0
  need_wheels
  say "installing ${wheels[*]}"
  rm -rf "$deps/newest"
  quietly "$venv/bin/pip" install --no-deps --target="$deps/newest" "${wheels[@]}"
  echo "${wheels[*]}" >"$deps/newest/installed"
}

need_test_tools() {
  # The tests start Python thousands of times. Each module is compiled once, when first imported.
  export PYTHONPYCACHEPREFIX=$build/pycache
  unset PYTHONDONTWRITEBYTECODE
  need_wheels pytest==8.4.2 pytest-xdist==3.8.0
  need_newest_cuda
  export NVDISASM=$newest_cuda/bin/nvdisasm
  need_wheels nvidia-cuda-nvcc-cu11==11.8.89
  OLD_PTXAS=$(echo "$venv"/lib/python3*/site-packages/nvidia/cuda_nvcc/bin/ptxas)
  export OLD_PTXAS
  # Real kernels for every architecture: those of an installed toolkit, or else NVIDIA's wheels.
  need_cuda
  local blas=("$cuda"/lib*/libcublasLt.so.13) dnn=("$cuda"/lib*/libcudnn_ops.so.9)
  if [[ ! -f ${blas[0]} || ! -f ${dnn[0]} ]]; then
    need_wheels nvidia-cublas==13.1.0.3 nvidia-cudnn-cu13==9.19.0.56
    blas=("$venv"/lib/python3*/site-packages/nvidia/cu13/lib/libcublasLt.so.13)
    dnn=("$venv"/lib/python3*/site-packages/nvidia/cudnn/lib/libcudnn_ops.so.9)
  fi
  need_wheels nvidia-cuda-runtime-cu12==12.9.79
  local older=("$venv"/lib/python3*/site-packages/nvidia/cuda_runtime/include/cuda.h)
  export CUSHADOW_HEADERS=${older[0]}:$cuda/include/cuda.h:$newest_cuda/include/cuda.h NVCC=$cuda/bin/nvcc
  export CUSHADOW_LIBRARIES=${blas[0]}:${dnn[0]}
}

# need_allocators RELEASE...: PyTorch's libraries that hold its allocators.
need_allocators() {
  need_wheels pypi-simple==1.8.0 remotezip==0.12.3
  export CUSHADOW_C10=$deps/c10
  quietly "$venv/bin/python" "$root/tests/tools/fetch_c10.py" "$CUSHADOW_C10" "$processor" "$@"
}

# A whole PyTorch with Triton, which runs on the fake driver.
need_torch() {
  local wheels=(torch==2.11.0 numpy==2.4.6)
  export CUSHADOW_TORCH=$deps/torch/bin/python
  grep -qsxF "${wheels[*]}" "$deps/torch/installed" && return 0
  say "installing ${wheels[*]}"
  need_packages python3 python3-venv python3-dev
  quietly /usr/bin/python3 -m venv --clear "$deps/torch"
  quietly "$deps/torch/bin/pip" install --no-compile "${wheels[@]}"
  echo "${wheels[*]}" >"$deps/torch/installed"
}

# The allocators of real PyTorch releases, and where micromamba is at hand, each supported Python.
need_frameworks() {
  # PyPI's wheels for Arm have CUDA from 2.11 on.
  [[ $processor != x86_64 ]] || need_allocators 2.0.1 2.1.2 2.3.1 2.6.0 2.8.0 2.9.1
  need_allocators 2.11.0 2.13.0 2.16.0
  export CUSHADOW_PYTHONS=$deps/pythons
  command -v micromamba >/dev/null || return 0
  local version
  for version in 3.{9..15}; do
    [[ -x $CUSHADOW_PYTHONS/$version/bin/python ]] && continue
    say "installing Python $version"
    quietly micromamba create -y -p "$CUSHADOW_PYTHONS/$version" -c conda-forge "python=$version"
  done
}

# What the product is tested with: pytest's plugins, Jupyter, Open MPI, SLURM, Ray, jemalloc, a browser
# and SARIF's schema.
need_companions() {
  need_wheels pytest-forked==1.6.0 ipykernel==6.30.1 selenium==4.38.0 jsonschema==4.25.1 \
    rfc3986-validator==0.1.1 scikit-build-core==0.11.6 pypi-simple==1.8.0 ray==2.61.0
  need_packages git libjemalloc2 openmpi-bin slurmctld slurmd slurm-client iproute2
  # Ubuntu has Chromium only as a snap.
  if grep -qx ID=debian /etc/os-release; then
    need_packages chromium chromium-driver
  fi
  export SARIF_SCHEMA=$deps/sarif-schema.json
  [[ -f $SARIF_SCHEMA ]] ||
    quietly "$venv/bin/python" "$root/tests/tools/fetch_sarif_schema.py" "$SARIF_SCHEMA"
}

# configure FOLDER [CMAKE-ARGUMENT...]
configure() {
  quietly cmake -S "$root" -B "$1" -G Ninja -DCMAKE_PREFIX_PATH="$deps/prefix;$deps/prefix/usr" \
    -DCUSHADOW_ABSEIL_SOURCE="$deps/abseil" -DCUSHADOW_CUDA="$cuda" -DCUSHADOW_NEWEST_CUDA="$newest_cuda" \
    "${@:2}"
}

# sanitized_build address|thread TARGET...: builds with clang, in the folder that it sets $sanitized to.
sanitized_build() {
  need_build_tools
  need_libraries
  need_clang_tidy
  need_packages "libclang-rt-$llvm-dev" "llvm-$llvm" "lld-$llvm"
  sanitized=$build/$1${OPTIMIZE:-}
  local flags=-fsanitize=thread
  [[ $1 == thread ]] ||
    flags="-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS"
  runtime=$("clang++-$llvm" "-print-file-name=libclang_rt.${1:0:1}san-$processor.so")
  [[ -f $sanitized/build.ninja ]] || configure "$sanitized" \
    -DCMAKE_CXX_COMPILER="clang++-$llvm" -DCMAKE_BUILD_TYPE=Sanitized -DCUSHADOW_WHOLE_TARGETS=ON \
    -DCMAKE_CXX_FLAGS="$flags -shared-libsan -w ${OPTIMIZE:--O0} -gline-tables-only" \
    -DCMAKE_{EXE,SHARED}_LINKER_FLAGS=-fuse-ld=lld \
    -DCMAKE_BUILD_RPATH="${runtime%/*}" -DCUSHADOW_TEST_FILES="$build/tests"
  quietly cmake --build "$sanitized" --parallel "$(nproc)" --target "${@:2}"
}

have_gpu() { nvidia-smi -L 2>/dev/null | grep -q '^GPU '; }
