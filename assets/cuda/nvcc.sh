#!/usr/bin/env bash
# Stands in for nvcc while candle's kernels are built. Object files hold only its quantized and
# mixture-of-experts kernels, which take ten minutes and are never called, so they are left empty.
# PTX comes from $REAL_NVCC. Without that it is empty too, which is enough for clippy.
set -euo pipefail

arguments=("$@")
object='' folder='' source='' is_object=''
for index in "${!arguments[@]}"; do
    case ${arguments[index]} in
        -c) is_object=1 ;;
        -o) object=${arguments[index + 1]} ;;
        --output-directory) folder=${arguments[index + 1]} ;;
        *.cu) source=${arguments[index]} ;;
    esac
done

if [ -n "$is_object" ]; then
    cc -x c -c /dev/null -o "$object"
elif [ -n "${REAL_NVCC:-}" ]; then
    exec "$REAL_NVCC" "$@"
elif [ -n "$object" ]; then
    : >"$object"
elif [ -n "$folder" ]; then
    : >"$folder/$(basename "$source" .cu).ptx"
fi
