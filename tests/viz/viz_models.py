"""Programs to look at."""

import tracer
import tracer.nn.functional as F
from tracer import nn
from tracer.demo.classifier import Intent, make_step


def train_program(model, x):
    opt = tracer.optimizer.Momentum(0.1, parameters=model.parameters())

    @tracer.to_static
    def step(x):
        loss = model(x).square().mean()
        loss.backward()
        opt.step()
        opt.clear_grad()
        return loss

    return step.program(x)


def intent_program():
    tokens = tracer.Ragged.from_list([[4, 8, 15], [16], []])
    step = tracer.to_static(make_step(Intent(5000, 77)))
    return step.program(tokens, tracer.to_tensor([3, 0, 9]))


def conv_norm(inputs, outputs, size, stride=1):
    conv = nn.Conv2D(inputs, outputs, size, stride, size // 2, bias_attr=False)
    return nn.Sequential(conv, nn.BatchNorm2D(outputs))


class Bottleneck(nn.Layer):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.reduce = conv_norm(inputs, width, 1)
        self.mix = conv_norm(width, width, 3, stride)
        self.expand = conv_norm(width, 4 * width, 1)
        self.shortcut = conv_norm(inputs, 4 * width, 1, stride) if inputs != 4 * width else None

    def forward(self, x):
        y = self.expand(F.relu(self.mix(F.relu(self.reduce(x)))))
        return F.relu(y + (x if self.shortcut is None else self.shortcut(x)))


class ResNet50(nn.Layer):
    def __init__(self, base=64):
        super().__init__()
        self.stem = conv_norm(3, base, 7, 2)
        self.pool = nn.MaxPool2D(3, 2, 1)
        inputs = base
        for stage, count in enumerate([3, 4, 6, 3]):
            width = base << stage
            blocks = [Bottleneck(inputs, width, 2 if stage else 1)]
            blocks += [Bottleneck(4 * width, width, 1) for _ in range(count - 1)]
            self.add_sublayer(f"layer{stage + 1}", nn.Sequential(*blocks))
            inputs = 4 * width
        self.fc = nn.Linear(inputs, 1000)

    def forward(self, x):
        x = self.pool(F.relu(self.stem(x)))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean(axis=[2, 3]))
