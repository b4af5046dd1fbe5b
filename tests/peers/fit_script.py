"""A script for `paddle.Model`. It prints what each callback sees, for test_whole_script.py."""

import json
import sys

import numpy as np
import paddle
from paddle import nn

folder = sys.argv[1]
generator = np.random.default_rng(0)
seen = []


class Pictures(paddle.io.Dataset):
    def __init__(self, count):
        self.x = generator.normal(size=(count, 2, 6, 6)).astype("float32")

    def __len__(self):
        return len(self.x)

    def __getitem__(self, i):
        return self.x[i], np.array([self.x[i, 0, :3].sum(1).argmax()], "int64")


class Note(paddle.callbacks.Callback):
    def on_train_batch_end(self, step, logs):
        rate = self.model._optimizer.get_lr()
        seen.append([step, logs["batch_size"], *logs["loss"], logs["acc_top2"], rate])

    def on_epoch_begin(self, epoch, logs):
        optimizer = self.model._optimizer
        if isinstance(optimizer._learning_rate, float):  # or Paddle's steps miss the callback's cut
            optimizer.set_lr(optimizer.get_lr())

    def on_eval_end(self, logs):
        seen.append([*logs["loss"], logs["acc_top1"], self.params["epochs"], self.params["steps"]])


net = nn.Sequential(
    nn.Conv2D(2, 4, 3, groups=2),
    nn.BatchNorm2D(4),
    nn.LeakyReLU(),
    nn.Conv2DTranspose(4, 2, 3),
    nn.AvgPool2D(2, 1),
    nn.AdaptiveAvgPool2D(2),
    nn.Flatten(),
    nn.Linear(8, 3),
)
for parameter in net.parameters():
    if not parameter.stop_gradient:
        parameter.set_value(generator.normal(0, 0.5, parameter.shape).astype("float32"))
train, test = Pictures(22), Pictures(8)
model = paddle.Model(net)
stop = paddle.callbacks.EarlyStopping("acc_top1", patience=3, min_delta=2)
plateau = paddle.callbacks.ReduceLROnPlateau(factor=0.5, patience=1, min_delta=9, cooldown=1)
for rate, callbacks in [(paddle.optimizer.lr.StepDecay(0.05, 4), []), (0.02, [plateau, stop])]:
    optimizer = paddle.optimizer.Momentum(rate, parameters=model.parameters())
    model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy((1, 2)))
    options = {"save_dir": folder, "save_freq": 2, "accumulate_grad_batches": 2}
    model.fit(train, test, (6, 8), 5, callbacks=[Note(), *callbacks], **options)
optimizer.set_lr(0.05)
model.load(f"{folder}/2")
losses, (shares,) = model.train_batch([train.x[:6]], [np.zeros((6, 1), "int64")])
seen.append([float(losses[0]), *map(float, shares), *model.evaluate(test, 8)["loss"]])
seen.append(model.predict(test, 3, stack_outputs=True)[0].ravel().tolist())
paddle.Tensor.__int__ = lambda x: int(x.item())  # or Paddle's flops fails with NumPy 2.4
seen.append([paddle.flops(net, [2, 2, 6, 6]), int(model.summary((1, 2, 6, 6))["total_params"])])
print(json.dumps(seen, default=float))
