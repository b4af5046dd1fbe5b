"""A step on a large sparse table stays on the device, and updates the table in place."""

import pytest
from compilers import compile_for_target

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn

ROWS, WIDTH = 250_000, 128


@pytest.mark.parametrize("mode", ["sum", "max"])
def test_a_sparse_step_makes_no_second_copy_of_the_table(mode):
    table = nn.Embedding(ROWS, WIDTH, sparse=True, weight_attr=nn.initializer.Constant(0))
    out = nn.Linear(WIDTH, 77)
    parameters = [*table.parameters(), *out.parameters()]
    optimizer = tracer.optimizer.Adam(parameters=parameters, lazy_mode=True)

    @tracer.to_static(full_graph=True)
    def step(tokens, labels):
        loss = F.cross_entropy(out(F.sequence_pool(table(tokens), mode)), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    program = step.program(Ragged.from_list([list(range(20))] * 64), tracer.arange(64))
    tables = [i for i, x in enumerate(program.inputs) if x.shape == (ROWS, WIDTH)]

    compiled = compile_for_target(program.to_jax(), *program.inputs, donated=tables)

    compiled.assert_stays_on_device()
    assert len(tables) == 3 and compiled.temporary_bytes < ROWS * WIDTH * 4 / 10
    assert f"f32[{ROWS},{WIDTH}]" not in compiled.shapes_of("copy")
