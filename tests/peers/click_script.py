"""A whole training script in Paddle's usual style. It knows nothing of tracer.

    python click_script.py FOLDER LAST_EPOCH

It resumes from the checkpoint in the folder, if there is one, and prints a line for each epoch.
"""

import os
import sys

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.io import DataLoader, Dataset, DistributedBatchSampler


class Clicks(Dataset):
    def __init__(self, count):
        rng = np.random.default_rng(count)
        self.ids = rng.integers(0, 20, (count, 3))
        self.dense = rng.normal(size=(count, 4)).astype("float32")
        scores = self.dense[:, 0] + (self.ids[:, 0] % 2 - 0.5) + rng.normal(0, 0.3, count)
        self.labels = (scores > 0).astype("int64")[:, None]

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.ids[index], self.dense[index], self.labels[index]


class Ranker(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20, 4, weight_attr=paddle.ParamAttr(name="table"))
        self.tower = nn.Sequential(nn.Linear(16, 8), nn.LayerNorm(8), nn.Tanh(), nn.Linear(8, 2))
        for number, parameter in enumerate(self.parameters()):
            values = np.random.default_rng(number).normal(0, 0.3, parameter.shape)
            parameter.set_value(values.astype("float32"))

    def forward(self, ids, dense):
        return self.tower(paddle.concat([self.embedding(ids).flatten(1), dense], axis=1))


@paddle.no_grad()
def evaluate(model, loader):
    model.eval()
    auc = paddle.metric.Auc()
    for ids, dense, labels in loader:
        auc.update(F.softmax(model(ids, dense)).numpy(), labels.numpy())
    model.train()
    return auc.accumulate()


def main(folder, last_epoch):
    place = paddle.set_device("gpu" if paddle.is_compiled_with_cuda() else "cpu")
    paddle.seed(0)
    train_set = Clicks(128)
    sampler = DistributedBatchSampler(train_set, batch_size=32, shuffle=True)
    train_loader = DataLoader(train_set, places=place, batch_sampler=sampler, return_list=True)
    test_loader = DataLoader(Clicks(64), places=[place], batch_size=32)

    model = Ranker()
    model = paddle.jit.to_static(model, build_strategy=paddle.static.BuildStrategy(), backend=None)
    decayed = [p.name for p in model.parameters() if not ("norm" in p.name or ".b_" in p.name)]
    cosine = paddle.optimizer.lr.CosineAnnealingDecay(0.05, T_max=20)
    schedule = paddle.optimizer.lr.LinearWarmup(cosine, 3, 0.0, 0.05)
    optimizer = paddle.optimizer.AdamW(
        learning_rate=schedule,
        parameters=model.parameters(),
        weight_decay=0.3,
        apply_decay_param_fun=lambda name: name in decayed,
        grad_clip=nn.ClipGradByGlobalNorm(1.0),
    )

    prefix, first_epoch = os.path.join(folder, "ranker"), 0
    if os.path.exists(prefix + ".pdparams"):
        model.set_state_dict(paddle.load(prefix + ".pdparams"))
        optimizer.set_state_dict(paddle.load(prefix + ".pdopt"))
        first_epoch = paddle.load(prefix + ".pdstates")["epoch"] + 1

    for epoch in range(first_epoch, last_epoch + 1):
        sampler.set_epoch(epoch)
        for ids, dense, labels in train_loader():
            loss = F.cross_entropy(model(ids, dense), labels)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            schedule.step()
        print("epoch", epoch, float(loss), optimizer.get_lr(), evaluate(model, test_loader))
        paddle.save(model.state_dict(), prefix + ".pdparams")
        paddle.save(optimizer.state_dict(), prefix + ".pdopt")
        paddle.save({"epoch": epoch}, prefix + ".pdstates")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
