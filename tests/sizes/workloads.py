"""Small models on data whose sizes change, written as a user would."""

import numpy as np

import tracer
import tracer.nn.functional as F
from tracer import Ragged, geometric, nn


class Encoder(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 8), nn.Embedding(100, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.1)
        self.out = nn.Linear(8, 50)

    def encode(self, ids):
        x = self.words(ids) + self.places(tracer.arange(ids.shape[1]))
        return self.layer(x, (ids > 0)[:, None, None])


class Text(Encoder):
    def forward(self, ids, labels):
        mask = (ids > 0).astype("float32")[..., None]
        return F.cross_entropy(self.out((self.encode(ids) * mask).sum(1) / mask.sum(1)), labels)

    @staticmethod
    def batch(rng, step):
        lengths = np.minimum(rng.lognormal(2.3, 0.5, 5 if step % 20 == 19 else 16), 90).astype(int)
        ids = rng.integers(1, 50, (len(lengths), lengths.max() + 1))
        ids[np.arange(ids.shape[1]) > lengths[:, None]] = 0
        return ids, rng.integers(0, 50, len(ids))


class MaskedTokens(Encoder):
    def forward(self, ids, labels):
        return F.cross_entropy(self.out(self.encode(ids))[labels != -100], labels[labels != -100])

    @staticmethod
    def batch(rng, step):
        ids = rng.integers(1, 50, (4, rng.integers(17, 33)))
        return ids, np.where(rng.random(ids.shape) < 0.15, ids, -100)


class Graphs(nn.Layer):
    def __init__(self):
        super().__init__()
        self.mix, self.out = nn.Linear(4, 4), nn.Linear(4, 3)

    def forward(self, x, source, target, graph, labels):
        x = F.relu(self.mix(x + geometric.send_u_recv(x, source, target)))
        return F.cross_entropy(self.out(geometric.segment_sum(x, graph)), labels)

    @staticmethod
    def batch(rng, step):
        graph = np.repeat(np.arange(8), rng.integers(10, 41, 8))
        x = rng.normal(size=(len(graph), 4)).astype("float32")
        return x, *rng.integers(0, len(x), (2, 2 * len(x))), graph, rng.integers(0, 3, 8)


class Clicks(nn.Layer):
    MEANS = (30, 8, 4, 15, 2, 60)

    def __init__(self):
        super().__init__()
        self.table, self.out = nn.Embedding(100, 2), nn.Linear(12, 1)

    def forward(self, features, labels):
        pooled = [F.sequence_pool(self.table(x), "average") for x in features]
        return F.binary_cross_entropy_with_logits(self.out(tracer.concat(pooled, 1))[:, 0], labels)

    @classmethod
    def batch(cls, rng, step):
        count = rng.integers(200, 257)
        lengths = [rng.lognormal(np.log(mean) - 0.5, 1, count).clip(0, 500) for mean in cls.MEANS]
        lengths = [each.astype(int) for each in lengths]
        features = [Ragged.from_lengths(rng.integers(0, 100, n.sum()), n) for n in lengths]
        return features, rng.integers(0, 2, count).astype("float32")


class Images(nn.Layer):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2D(2, 3, 3, stride=2, padding=1),
            nn.BatchNorm2D(3),
            nn.ReLU(),
            nn.MaxPool2D(2),
            nn.Conv2D(3, 3, 3, padding="SAME"),
            nn.AdaptiveAvgPool2D(1),
            nn.Flatten(),
        )

    def forward(self, images, labels):
        return F.cross_entropy(self.layers(images), labels)

    @staticmethod
    def batch(rng, step):
        shape = (rng.integers(2, 5), 2, *rng.integers(9, 17, 2))
        return rng.normal(size=shape).astype("float32"), rng.integers(0, 3, shape[0])


class Recurrent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, direction="bidirect")

    def forward(self, x):
        y, (last, _) = self.lstm(x)
        return y.mean() + last.square().mean()

    @staticmethod
    def batch(rng, step):
        return [rng.normal(size=(rng.integers(2, 5), rng.integers(3, 17), 3)).astype("float32")]


def batches(cls, count):
    rng = np.random.default_rng(0)
    for step in range(count):
        yield [tracer.to_tensor(x) if type(x) is np.ndarray else x for x in cls.batch(rng, step)]


def train_step(cls, **options):
    tracer.seed(0)
    model = cls()
    optimizer = tracer.optimizer.Momentum(0.05, parameters=model.parameters())

    def step(*batch):
        loss = model(*batch)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    return tracer.to_static(step, full_graph=True, **options)
