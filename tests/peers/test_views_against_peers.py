"""Values against Paddle, and gradients against torch, since Paddle's ignore a write to a view."""

import numpy as np
import paddle
import pytest
import torch
import view_programs

import tracer

SHARED_OR_NOT = """x[0]; x[::-1]; x[None]; x[P.to_tensor(0)]; x[[0]]; x.reshape([-1]); x.T; x.mT
x.T.reshape([-1]); x.T.reshape([2, 2, 3, 2]); x[:, 1:].flatten(1); x[:, 1:].flatten(); x[0].t()
x.squeeze(); x.unsqueeze(0); x.detach(); x.data; x.split(2)[1]; x.chunk(2)[1]; x.unbind()[1]
P.unstack(x)[1]; next(iter(x)); x.expand([2, 2, 3, 4]); x.moveaxis(0, 1); x.unflatten(2, [2, 2])
x.view([-1]); x.permute(1, 0, 2); P.slice(x, [0], [0], [1]); P.strided_slice(x, [0], [0], [2], [2])
x.diagonal(); x.contiguous(); x.T.contiguous(); x[0].contiguous(); x.astype('float32'); x.clone()
x.cast('float32'); P.assign(x); P.to_tensor(x); x.flip(0); x.tile([1]); P.concat([x])
x[0, 0, 0].flatten()
P.hstack([x]); P.nn.Flatten()(x); P.einsum('abc->cba', x); P.broadcast_tensors([x, x])[0]
P.nn.functional.pixel_shuffle(x[None], 1); P.nn.utils.parameters_to_vector([x])"""


@pytest.mark.parametrize("expression", SHARED_OR_NOT.replace("\n", "; ").split("; "))
def test_a_result_shares_memory_where_paddles_does(expression):
    def after_a_write(framework):
        x = framework.to_tensor(np.arange(24, dtype="float32").reshape(2, 3, 4))
        result = eval(expression, {"P": framework, "x": x})
        x.scale_(2.0)
        return result.numpy()

    np.testing.assert_array_equal(after_a_write(tracer), after_a_write(paddle))


@pytest.mark.parametrize("seed", range(100, 130))
def test_a_generated_program_gives_paddles_values_and_torchs_gradients(seed, tmp_path, monkeypatch):
    # Paddle's also cuts its argument off from the base.
    monkeypatch.setattr(
        paddle.Tensor, "contiguous", lambda x: x if x.is_contiguous() else x.clone()
    )
    program = view_programs.Program(seed, backwards=False)  # torch has no negative step
    f, text = program.function("paddle", tmp_path), program.text("paddle")
    values = [view_programs.observed(f, each.to_tensor, 0) for each in (tracer, paddle)]
    view_programs.assert_alike(*values, text)
    got = view_programs.gradients(
        f, tracer.to_tensor, lambda x: tracer.to_tensor(x, stop_gradient=False), 0
    )
    wanted = view_programs.gradients(
        program.function("torch", tmp_path),
        torch.tensor,
        lambda x: torch.tensor(x, requires_grad=True),
        0,
    )
    view_programs.assert_alike(got, wanted, text)
