"""How exactly float32 is multiplied. Left alone, JAX uses TF32 on a GPU and bfloat16 on a TPU."""

import contextlib
from collections.abc import Iterator
from typing import Literal, TypeAlias

import jax

# "high" is TF32 on a GPU, and three bfloat16 passes on a TPU.
Precision: TypeAlias = Literal["highest", "high"]


@contextlib.contextmanager
def default_precision(precision: Precision = "highest") -> Iterator[None]:
    """Trace products at this precision, unless the user has chosen one through JAX.

    JAX traces a custom derivative later, outside the block, so such a rule enters it again.
    """
    setting = jax.default_matmul_precision
    with setting(setting.value or precision):
        yield
