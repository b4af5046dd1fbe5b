"""The ops of detectors. A box is (x1, y1, x2, y2), and images are [batch, channels, H, W]."""

from tracer.vision.ops.deformable import DeformConv2D, deform_conv2d
from tracer.vision.ops.regions import RoIAlign, roi_align
from tracer.vision.ops.suppression import nms

__all__ = ["DeformConv2D", "RoIAlign", "deform_conv2d", "nms", "roi_align"]
