"""Random programs with extreme numbers, half precision, NumPy scalars, `item()` and `print`.

They are run as `random_programs.py` runs its own, with its `--edges` flag. Each statement ends in a
bounded value, so that a difference in rounding stays one.
"""

import numpy as np

_LIMITS = np.finfo("float32")
INPUTS = [0.0, -0.0, 1.0, -1.0, 1e-30, 1e-8]
NUMBERS = ["0.0", "1.0", "1e-8", "1e-30", "1e30", "65504.0", "LOWEST", "TINY", "EDGE", "EDGE"]
CHANGES = [
    "EDGE = LOWEST",
    "EDGE = -LOWEST",
    "EDGE = TINY",
    "EDGE = np.float32(0.3)",
    "EDGE = np.float32(-2.5)",
    "EDGE = np.float16(0.7)",
    "EDGE = np.int8(-128)",
    "EDGE = np.float64(1e-8)",
]
PRELUDE = f"""
LOWEST, TINY, EDGE = {float(_LIMITS.min)}, {float(_LIMITS.tiny)}, 1e-8
state.clock = 1.7e9
"""


def statements(writer):
    pick = writer.pick
    name, other, edge = pick(*"abc"), pick(*"abc"), pick(*NUMBERS)
    half = f"{other}.detach().astype({pick('float16', 'bfloat16')!r})"
    mask = f"({other} > {writer.number()}).astype('float32')"
    return [
        f"{name} = tracer.tanh({other}.detach().clip(-1, 1) * {edge})",
        f"{name} = tracer.log(1 - {mask} + {pick('1e-8', '1e-30', 'TINY')}) * 0.01",
        f"{name} = tracer.tanh(({mask} + 1e30) - 1e30)",
        f"{name} = tracer.tanh({mask} * 1e-30 * 1e-30 * 1e30 * 1e30)",
        f"{name} = tracer.tanh({mask} * 1e30 * 1e30)",
        f"{name} = tracer.nn.functional.softmax({other}.detach() + {mask} * LOWEST)",
        f"{name} = (1 - {mask}.astype('float16') + 1e-4).log().astype('float32') * 0.1",
        f"{name} = ({half}.sign() * 0.25 + 1).astype('float32')",
        f"{name} = tracer.tanh(tracer.to_tensor({edge}).astype('float32') + {mask})",
        f"state.clock += {pick('0.001', 'k * 1e-4', f'{mask}[0].item() * 0.1')}",
        "log.append(repr(state.clock))",
        f"k += int({mask}.sum())",
        f'print(k, word, f"{{{mask}[0].item():.1f}}", {mask})',
    ]
