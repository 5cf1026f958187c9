#!/usr/bin/env bash
# Builds shardscope with `--features cuda` from NVIDIA's PyPI packages, on a machine with no toolkit.
#
#     assets/cuda/build.sh [COMPUTE_CAPABILITY]    # default 80, which newer cards run too
set -euo pipefail
cd "$(dirname "$0")/../.."

wheels=$PWD/target/cuda-toolkit
export CUDA_HOME=$wheels/nvidia/cu13 CUDA_COMPUTE_CAP=${1:-80} CUDARC_CUDA_VERSION=13000
# Pinned together: cudarc does not know the newest toolkit.
[ -x "$CUDA_HOME/bin/nvcc" ] || python3 -m pip install --quiet --no-deps --target "$wheels" \
    nvidia-cuda-nvcc==13.0.88 nvidia-nvvm==13.0.88 nvidia-cuda-crt==13.0.88 \
    nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85

# The linker needs only the libraries' names and symbols. The real ones are loaded at run time.
cudarc=$(cargo metadata --format-version 1 | python3 -c '
import json, os, sys
print(next(os.path.dirname(p["manifest_path"]) for p in json.load(sys.stdin)["packages"] if p["name"] == "cudarc"))')
stubs=$CUDA_HOME/lib/stubs
mkdir -p "$stubs"
ln -sf libcudart.so.13 "$CUDA_HOME/lib/libcudart.so"
while read -r module library version; do
    grep -oP '^\s*fn \K(cu|nvrtc)\w+' "$cudarc/src/$module/sys/mod.rs" | sort -u | sed 's/.*/void &(void) {}/' |
        cc -x c - -shared -fPIC -Wl,-soname,"lib$library.so.$version" -o "$stubs/lib$library.so"
done <<'END'
driver cuda 1
nvrtc nvrtc 13
curand curand 10
cublas cublas 13
cublaslt cublasLt 13
END

NVCC=$PWD/assets/cuda/nvcc.sh REAL_NVCC=$CUDA_HOME/bin/nvcc LIBRARY_PATH=$stubs \
    cargo build --release --features cuda --target-dir target/cuda
echo "Built target/cuda/release/shardscope. It needs the driver, cuBLAS 13 and cuRAND 10 to start."
