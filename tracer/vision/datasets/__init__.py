"""Pictures from folders, and from the files of MNIST and CIFAR."""

from tracer.vision.datasets.cifar import Cifar10, Cifar100
from tracer.vision.datasets.folder import DatasetFolder, ImageFolder
from tracer.vision.datasets.mnist import MNIST, FashionMNIST

__all__ = ["MNIST", "Cifar10", "Cifar100", "DatasetFolder", "FashionMNIST", "ImageFolder"]
