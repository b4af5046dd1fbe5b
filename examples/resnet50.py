"""Classify images with timm's pretrained ResNet-50.

    pip install huggingface_hub pillow
    python examples/resnet50.py photo.jpg ...

It prints the five likeliest ImageNet class numbers for each image, or for noise if given none.
"""

import sys

import numpy as np
from safetensors.numpy import load_file

import tracer
import tracer.nn.functional as F
from tracer import nn

CHECKPOINT = "timm/resnet50.a1_in1k"


def conv(inputs, outputs, size, stride=1):
    return nn.Conv2D(inputs, outputs, size, stride, padding=size // 2, bias_attr=False)


class Bottleneck(nn.Layer):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.conv1, self.bn1 = conv(inputs, width, 1), nn.BatchNorm2D(width)
        self.conv2, self.bn2 = conv(width, width, 3, stride), nn.BatchNorm2D(width)
        self.conv3, self.bn3 = conv(width, 4 * width, 1), nn.BatchNorm2D(4 * width)
        self.downsample = nn.Identity()
        if inputs != 4 * width:
            shortcut = conv(inputs, 4 * width, 1, stride)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2D(4 * width))

    def forward(self, x):
        y = F.relu(self.bn1(self.conv1(x)))
        y = F.relu(self.bn2(self.conv2(y)))
        return F.relu(self.bn3(self.conv3(y)) + self.downsample(x))


def stage(inputs, width, depth, stride):
    rest = [Bottleneck(4 * width, width, 1) for _ in range(depth - 1)]
    return nn.Sequential(Bottleneck(inputs, width, stride), *rest)


class ResNet(nn.Layer):
    def __init__(self, depths=(3, 4, 6, 3), classes=1000):
        super().__init__()
        self.conv1, self.bn1 = conv(3, 64, 7, 2), nn.BatchNorm2D(64)
        self.layer1 = stage(64, 64, depths[0], 1)
        self.layer2 = stage(256, 128, depths[1], 2)
        self.layer3 = stage(512, 256, depths[2], 2)
        self.layer4 = stage(1024, 512, depths[3], 2)
        self.fc = nn.Linear(2048, classes)

    def forward(self, images):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(images))), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(F.adaptive_avg_pool2d(x, 1).flatten(1))


def download():
    """The checkpoint's arrays, under torch's names."""
    from huggingface_hub import hf_hub_download

    return load_file(hf_hub_download(CHECKPOINT, "model.safetensors"))


def pretrained():
    state = {
        name.replace("running_mean", "_mean").replace("running_var", "_variance"): array
        for name, array in download().items()
        if not name.endswith("num_batches_tracked")
    }
    state["fc.weight"] = state["fc.weight"].T  # torch stores [out, in]
    model = ResNet()
    model.set_state_dict(state)
    return model.eval()


def read_image(path):
    """The centre of a photo as [3, 224, 224], prepared as the model's training images were."""
    from PIL import Image, ImageOps

    image = ImageOps.fit(Image.open(path).convert("RGB"), (224, 224), bleed=0.025)
    pixels = (np.asarray(image) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return pixels.transpose(2, 0, 1).astype("float32")


def main(paths):
    model = tracer.to_static(pretrained())
    for path in paths or [None]:
        image = tracer.randn([3, 224, 224]) if path is None else tracer.to_tensor(read_image(path))
        with tracer.no_grad():
            chances, classes = F.softmax(model(image[None]))[0].topk(5)
        pairs = zip(classes.tolist(), chances.tolist())
        print(f"{path or 'noise'}:", ", ".join(f"class {c} ({p:.1%})" for c, p in pairs))


if __name__ == "__main__":
    main(sys.argv[1:])
