"""Run the tests of the native kernels for packed rows under AddressSanitizer and UBSan.

`make sanitize` runs this. The library is built for each width of vector, whatever this CPU has.
"""

import sys
from pathlib import Path

import pytest
from sanitizer import build_and_rerun

from tracer_ops import backend

NAMES = "test_attention.py", "test_live_rows.py", "test_native_layers.py"
FILES = [str(Path(__file__).with_name(name)) for name in NAMES]


def main():
    if len(sys.argv) == 1:
        flags = "-O0 -DTRACER_BASELINE_ONLY -DTRACER_LANES="
        return build_and_rerun(
            __file__, "sequences.cc", {f"{n}-lanes": f"{flags}{n}" for n in (4, 8, 16)}
        )
    backend.SEQUENCES.path = Path(sys.argv[1])
    assert backend.SEQUENCES.is_loaded
    sys.exit(pytest.main([*FILES, "-qs", "-k", "nullcontext or native"]))


if __name__ == "__main__":
    main()
