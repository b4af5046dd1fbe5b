"""A whole train step on a Ragged compiles for the device and never leaves it."""

import pytest
from compilers import TARGET, compile_for_target

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn
from tracer.demo.classifier import Intent, make_step


class Attentive(nn.Layer):
    """Uses the rest of the family, so that nothing is fused."""

    def __init__(self, words, classes):
        super().__init__()
        self.embed = nn.Embedding(words, 64)
        self.filter = self.create_parameter([3 * 64, 64])
        self.norm = nn.BatchNorm1D(64)
        self.score = nn.Linear(64, 1)
        self.out = nn.Linear(64, classes)

    def forward(self, tokens):
        x = self.embed(F.sequence_concat([tokens, F.sequence_reverse(tokens)]))
        x = F.dropout(F.gelu(self.norm(F.sequence_conv(x, self.filter))), 0.1)
        x = x - F.sequence_pool(x, "average")
        return self.out(F.sequence_pool(x * F.sequence_softmax(self.score(x)), "sum"))


@pytest.mark.parametrize("model", [Intent, Attentive])
def test_a_ragged_train_step_stays_on_the_device(model):
    tokens = Ragged.from_list([list(range(i % 23)) for i in range(64)])
    step = tracer.to_static(make_step(model(2500, 77)))
    program = step.program(tokens, tracer.arange(64))

    compiled = compile_for_target(program.to_jax(), *program.inputs)

    compiled.assert_stays_on_device()
    assert "embedding_grad" in [op.type for op in program.ops]
    if model is Intent:
        assert TARGET != "gpu" or compiled.kernels <= 23
        assert not [shape for shape in compiled.shapes_of("scatter") if "[1024,64]" in shape]
