"""The device's compiler keeps `recompute`'s second pass apart from the first."""

from compilers import compile_for_target

import tracer
from tracer import nn
from tracer.distributed.fleet.utils import recompute

ROWS, WIDTH, BLOCKS, DEPTH = 2**14, 1024, 6, 3


def temporary_bytes(call):
    def block():
        layers = [(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Dropout(0.1)) for _ in range(DEPTH)]
        return nn.Sequential(*[layer for group in layers for layer in group])

    blocks = nn.LayerList([block() for _ in range(BLOCKS)])
    opt = tracer.optimizer.SGD(0.1, parameters=blocks.parameters())

    @tracer.to_static
    def step(x):
        for block in blocks:
            x = call(block, x)
        (x * x).mean().backward()
        opt.step()
        opt.clear_grad()

    program = step.program(tracer.zeros([ROWS, WIDTH]))
    compiled = compile_for_target(program.to_jax(), *program.inputs, rough=True)
    compiled.assert_stays_on_device()
    return compiled.temporary_bytes


def test_recompute_halves_the_temporaries_of_a_train_step():
    kept, recomputed = temporary_bytes(lambda block, x: block(x)), temporary_bytes(recompute)

    assert recomputed < kept / 2, (kept, recomputed)
