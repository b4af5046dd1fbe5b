"""The models and the step that the tests train, on one device and on many."""

import numpy as np

import tracer
import tracer.distributed as dist
import tracer.nn.functional as F
from tracer import Ragged, nn

STEPS = 4


class Images(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2D(2, 4, 3, bias_attr=False), nn.BatchNorm2D(4)
        self.up, self.down = nn.Linear(16, 8), nn.Linear(8, 3)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.norm(self.conv(x))), 2).flatten(1)
        return self.down(F.dropout(F.relu(self.up(x)), 0.25))

    @staticmethod
    def batch(rng):
        return tracer.to_tensor(rng.normal(size=(8, 2, 6, 6)).astype("float32"))


class Text(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embed, self.up, self.down = nn.Embedding(20, 8), nn.Linear(16, 8), nn.Linear(8, 3)

    def forward(self, tokens):
        x = self.embed(tokens)
        pooled = tracer.concat([F.sequence_pool(x, "average"), F.sequence_pool(x, "max")], 1)
        return self.down(tracer.tanh(self.up(pooled)))

    @staticmethod
    def batch(rng):
        return Ragged.from_list([rng.integers(0, 20, n) for n in (90, 0, 70, 5, 110, 60, 1, 100)])


def make_step(model, opt):
    def step(x, labels):
        loss = F.cross_entropy(model(x), labels)
        loss.backward()
        opt.step()
        opt.clear_grad()
        return loss

    return step


def train(kind, mesh=None, data=None, weights=None):
    """`data` and `weights` are the positions of the mesh's axes that divide them."""

    def along(axis, dim):
        return [dist.Shard(dim) if i == axis else dist.Replicate() for i in range(mesh.ndim)]

    tracer.seed(0)
    model, rng = kind(), np.random.default_rng(0)
    clip = nn.ClipGradByGlobalNorm(1.0)
    opt = tracer.optimizer.Adam(0.01, parameters=model.parameters(), grad_clip=clip)
    if weights is not None:
        model.up.weight = dist.shard_tensor(model.up.weight, mesh, along(weights, 1))
        dist.shard_tensor(model.down.weight, mesh, along(weights, 0))
    step = tracer.to_static(make_step(model, opt), full_graph=True)
    losses = []
    for _ in range(STEPS):
        batch = [kind.batch(rng), tracer.to_tensor(rng.integers(0, 3, 8))]
        if data is not None:
            batch = [dist.shard_tensor(x, mesh, along(data, 0)) for x in batch]
        losses.append(step(*batch).item())
    return losses, model, opt


def shard_shape(tensor):
    return list(tensor.__jax_array__().addressable_shards[0].data.shape)


def assert_same_training(found, expected):
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-4)
    for name, value in expected[1].state_dict().items():
        np.testing.assert_allclose(found[1].state_dict()[name], value, atol=2e-4, err_msg=name)


def assert_still_sharded(model, opt, parts):
    state = opt.state_dict()
    for weight, shape in (
        (model.up.weight, [16, 8 // parts]),
        (model.down.weight, [8 // parts, 3]),
    ):
        position = [p is weight for p in model.parameters()].index(True)
        for tensor in (weight, state[f"moment1.{position}"], state[f"moment2.{position}"]):
            assert shard_shape(tensor) == shape
