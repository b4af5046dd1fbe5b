"""Run the tests of the layers' native kernels under AddressSanitizer and UBSan.

`make sanitize` runs this. The library is built for the narrowest and the widest vectors, whatever
this CPU has, so those two variants' results are checked too.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import pytest

from tracer_ops import _images_native

HERE = Path(__file__).parent
SOURCE = HERE.parents[1] / "ops" / "csrc" / "images.cc"
COMPILER = os.environ.get("CXX", "g++")
TESTS = "any_convolution or large or (nullcontext and (max_pool or batch_norm))"


def build_and_rerun():
    runtimes = [
        subprocess.check_output([COMPILER, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    settings = {"ASAN_OPTIONS": "detect_leaks=0", "JAX_PLATFORMS": "cpu"}
    environment = {**os.environ, **settings, "LD_PRELOAD": " ".join(runtimes)}
    flags = "-std=c++17 -O0 -w -fPIC -shared -fsanitize=address,undefined -fno-sanitize-recover=all"
    with tempfile.TemporaryDirectory() as folder:
        for lanes in (4, 16):
            library = Path(folder) / f"{lanes}.so"
            options = [*flags.split(), "-DTRACER_BASELINE_ONLY", f"-DTRACER_LANES={lanes}"]
            include = ["-I", jax.ffi.include_dir()]
            subprocess.run([COMPILER, *options, *include, SOURCE, "-o", library], check=True)
            subprocess.run([sys.executable, __file__, library], env=environment, check=True)


def main():
    if len(sys.argv) == 1:
        return build_and_rerun()
    _images_native._LIBRARY = Path(sys.argv[1])
    assert _images_native.is_loaded()
    sys.exit(pytest.main([str(HERE / "test_image_kernels.py"), "-qs", "-k", TESTS]))


if __name__ == "__main__":
    main()
