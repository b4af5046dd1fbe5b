"""The ResNet-50 train step, in mixed precision or not, compiles for the device."""

import re

from compilers import TARGET, compile_for_target

import tracer
import tracer.nn.functional as F


def test_a_resnet_50_step_with_amp_stays_on_the_device_and_uses_its_convolutions():
    depths = (3, 4, 6, 3)
    model = tracer.vision.models.resnet50()
    optimizer = tracer.optimizer.Momentum(0.01, parameters=model.parameters())

    @tracer.to_static
    def step(images, labels):
        with tracer.amp.auto_cast(dtype="bfloat16"):
            loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    program = step.program(tracer.zeros([8, 3, 224, 224]), tracer.arange(8))
    compiled = compile_for_target(program.to_jax(), *program.inputs, rough=True)

    compiled.assert_stays_on_device()
    marker = " convolution(" if TARGET == "tpu" else "__cudnn$conv"
    convolutions = [line for line in compiled.text.splitlines() if marker in line]
    assert len(convolutions) >= 3 * sum(depths)
    assert any(re.search(r"= \(?bf16\[", line) for line in convolutions)
