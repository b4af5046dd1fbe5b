"""Classify images with timm's pretrained ResNet-50.

    pip install huggingface_hub
    python examples/resnet50.py photo.jpg ...

It prints the five likeliest ImageNet class numbers for each image, or for noise if given none.
"""

import sys

from PIL import Image

import tracer
import tracer.nn.functional as F
from tracer.vision import models
from tracer.vision import transforms as T

# As the model's training images were prepared.
prepare = T.Compose(
    [
        T.Resize(235, "bicubic"),
        T.CenterCrop(224),
        T.ToTensor(),
        T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)


def main(paths):
    model = tracer.to_static(models.resnet50(pretrained=True).eval())
    for path in paths or [None]:
        image = prepare(Image.open(path).convert("RGB")) if path else tracer.randn([3, 224, 224])
        with tracer.no_grad():
            chances, classes = F.softmax(model(image[None]))[0].topk(5)
        pairs = zip(classes.tolist(), chances.tolist())
        print(f"{path or 'noise'}:", ", ".join(f"class {c} ({p:.1%})" for c, p in pairs))


if __name__ == "__main__":
    main(sys.argv[1:])
