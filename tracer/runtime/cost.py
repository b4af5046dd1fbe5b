"""What one call of a Program costs."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class Cost:
    """XLA's estimate for one call of a Program.

    `flops` counts the body of a loop once, and leaves out functions such as `exp`, which are
    `transcendentals`. The bytes are for the default device. Outputs that replace inputs, as
    weights do, reuse their memory in a `to_static` call.
    """

    flops: int
    transcendentals: int
    input_bytes: int
    output_bytes: int
    temporary_bytes: int

    def __repr__(self) -> str:
        return (
            f"{_scaled(self.flops, 'FLOP')}; memory: {_scaled(self.input_bytes, 'B')} of inputs, "
            f"{_scaled(self.output_bytes, 'B')} of outputs, "
            f"{_scaled(self.temporary_bytes, 'B')} temporary"
        )


def _scaled(number: int, unit: str) -> str:
    power = min((len(str(number)) - 1) // 3, 5)
    return f"{number / 1000**power:.4g} {' kMGTP'[power].strip()}{unit}"
