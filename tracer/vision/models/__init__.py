"""Image classifiers, with the sublayers and `state_dict` keys of Paddle's.

With `num_classes` of 0 or less, a model has no head and gives features.
"""

from tracer.vision.models.lenet import LeNet
from tracer.vision.models.mobilenetv2 import MobileNetV2, mobilenet_v2
from tracer.vision.models.resnet import ResNet, resnet18, resnet34, resnet50, resnet101, resnet152
from tracer.vision.models.vgg import VGG, vgg16

__all__ = [
    "VGG",
    "LeNet",
    "MobileNetV2",
    "ResNet",
    "mobilenet_v2",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "vgg16",
]
