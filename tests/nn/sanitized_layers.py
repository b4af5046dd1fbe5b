"""Run the tests of the layers' native kernels under AddressSanitizer and UBSan.

`make sanitize` runs this. The library is built for the narrowest and the widest vectors, whatever
this CPU has, so those two variants' results are checked too.
"""

import sys
from pathlib import Path

import pytest
from sanitizer import build_and_rerun

from tracer_ops import backend

HERE = Path(__file__).parent
ADAM = HERE.parent / "kernels" / "test_native_layers.py"
TESTS = "adam or any_convolution or large or (nullcontext and (max_pool or batch_norm))"


def main():
    if len(sys.argv) == 1:
        variants = {f"{n}-lanes": f"-O0 -DTRACER_BASELINE_ONLY -DTRACER_LANES={n}" for n in (4, 16)}
        return build_and_rerun(__file__, "layers.cc", variants)
    backend.LAYERS.path = Path(sys.argv[1])
    assert backend.LAYERS.is_loaded
    sys.exit(pytest.main([str(HERE / "test_image_kernels.py"), str(ADAM), "-qs", "-k", TESTS]))


if __name__ == "__main__":
    main()
