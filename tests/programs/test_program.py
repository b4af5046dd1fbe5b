"""What a Program holds, how it prints, and the passes that check and clean it."""

import dataclasses
import re

import jax
import numpy as np
import pytest

import tracer
import tracer.nn.functional as F
from tracer import nn
from tracer.ir.block import Value
from tracer.ir.types import tensor_type
from tracer.runtime.program import Program


def op_types(program):
    return [op.type for op in program.ops]


@pytest.mark.parametrize("stop_gradient", [True, False])
def test_a_frozen_first_convolution_gets_a_gradient_op_only_for_its_input(stop_gradient):
    conv, head = nn.Conv2D(1, 2, 3), nn.Linear(8, 1)
    conv.weight.stop_gradient = conv.bias.stop_gradient = True

    @tracer.to_static
    def step(x):
        head(conv(x).flatten(1)).sum().backward()

    x = tracer.to_tensor(np.ones((1, 1, 4, 4), "float32"), stop_gradient=stop_gradient)
    types = op_types(step.program(x))
    assert "conv2d" in types
    assert ("conv2d_grad" in types) is not stop_gradient


def test_nesting_python_values_and_repeats_add_no_input_or_output():
    @tracer.to_static(full_graph=True)
    def f(batch, scale, name="n"):
        x, (y,) = batch["x"], batch["rest"]
        z = x * y * scale
        return {"twice": [z, (z,)], "input": x, "python": (name, scale, None)}

    x, y = tracer.to_tensor([1.0, 2.0]), tracer.to_tensor([3.0, 4.0])
    batch = {"x": x, "rest": [y], "note": "text"}
    program = f.program(batch, 2)
    assert [(v.shape, v.dtype) for v in program.inputs] == [((2,), np.float32)] * 2
    assert len(program.outputs) == 1
    for _ in range(2):
        result = f(batch, 2)
        assert result["twice"][0].tolist() == [6.0, 16.0]
        assert result["twice"][1][0] is result["twice"][0]
        assert result["input"] is x
        assert result["python"] == ("n", 2, None)


def test_asking_for_a_program_changes_nothing():
    model, log = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1D(2), nn.Dropout()), []
    opt = tracer.optimizer.Adam(parameters=model.parameters())

    @tracer.to_static
    def step(x):
        log.append("called")
        model(x).sum().backward()
        opt.step()

    def state():
        weights = {name: x.tolist() for name, x in model.state_dict().items()}
        return weights, tracer.get_rng_state(), [p.grad for p in model.parameters()], list(log)

    before = state()
    assert "random_next" in op_types(step.program(tracer.ones([3, 2])))
    assert state() == before


def test_dead_code_and_unread_inputs_are_dropped():
    @tracer.to_static
    def f(x, unread):
        tracer.exp(unread)
        return tracer.tanh(x)

    program = f.program(tracer.ones([2]), tracer.ones([3]))
    assert op_types(program) == ["tanh"]
    assert [value.name for value in program.inputs] == ["x"]


def test_to_jax_is_a_pure_function_of_the_inputs():
    layer = tracer.to_static(nn.Linear(3, 2))
    x = np.random.default_rng(0).normal(size=(4, 3)).astype("float32")
    program = layer.program(tracer.to_tensor(x))
    arrays = [x, layer.weight.numpy(), layer.bias.numpy()]
    assert [value.shape for value in program.inputs] == [array.shape for array in arrays]
    (result,) = jax.jit(program.to_jax())(*arrays)
    np.testing.assert_allclose(result, x @ arrays[1] + arrays[2], atol=1e-5)
    with pytest.raises(TypeError, match="takes 3 arrays, not 1"):
        program.to_jax()(x)


def branching_program():
    @tracer.to_static
    def f(x, w):
        y = F.relu(x @ w)
        if y.sum() > 1:
            y = y * 0.5
        return y

    return f.program(tracer.ones([2, 3]), tracer.ones([3, 4]))


PRINTED = """\
program(
    %0: float32[2, 3],  # x
    %1: float32[3, 4],  # w
):
  %2: float32[2, 4] = matmul(%0, %1, transpose_x=False, transpose_y=False)  # line 3
  %3: float32[2, 4] = relu(%2)
  %4: float32[] = sum(%3, keepdim=False)  # line 4
  %5: bool[] = greater_than(%4, 1)
  %6: float32[2, 4] = cond(%5, %3)
    then(%7: float32[2, 4]):
      %8: float32[2, 4] = multiply(%7, 0.5)  # line 5
      %9: float32[2, 4] = detach(%8)  # line 4
      return %9
    otherwise(%10: float32[2, 4]):
      %11: float32[2, 4] = detach(%10)
      return %11
  return %6"""


def test_a_program_prints_its_ops_types_blocks_and_lines():
    first = branching_program.__code__.co_firstlineno
    text = str(branching_program())
    assert re.sub(r"test_program.py:(\d+)", lambda x: f"line {int(x[1]) - first}", text) == PRINTED


def with_op(program, position, **changes):
    ops = list(program.ops)
    ops[position] = dataclasses.replace(ops[position], **changes)
    return Program(program.inputs, ops, program.outputs)


STRANGER = Value(tensor_type((2, 4), np.dtype("float32")))


@pytest.mark.parametrize(
    "damage",
    [
        lambda p: Program(p.inputs, p.ops[::-1], p.outputs),
        lambda p: Program(p.inputs, p.ops[:1] + p.ops, p.outputs),
        lambda p: Program(p.inputs, p.ops, [STRANGER]),
        lambda p: with_op(p, 1, inputs=(STRANGER,)),
        lambda p: with_op(p, 1, inputs=p.inputs[:1]),
        lambda p: with_op(p, 1, type="no_such_op"),
    ],
    ids=["order", "defined twice", "stray output", "stray operand", "wrong type", "unknown op"],
)
def test_the_verifier_refuses_a_malformed_program(damage):
    program = branching_program()
    program.verify()
    with pytest.raises(ValueError):
        damage(program).verify()


@pytest.mark.parametrize("wrap", [lambda f: f, tracer.to_static], ids=["eager", "static"])
def test_a_shape_mismatch_names_the_op_both_shapes_and_the_line(wrap):
    def f(a, b):
        return a @ b

    with pytest.raises(ValueError) as caught:
        wrap(f)(tracer.ones([2, 3]), tracer.ones([4, 5]))
    line = f"test_program.py:{f.__code__.co_firstlineno + 1}"
    assert all(part in str(caught.value) for part in ("matmul", "[2, 3]", "[4, 5]", line))
