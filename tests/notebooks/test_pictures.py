"""What the picture of a Program says, read back from its SVG."""

import itertools
import xml.etree.ElementTree as ET
from pathlib import Path
from types import SimpleNamespace

import pytest
from viz_models import ResNet50, intent_program, train_program

import tracer
from tracer import nn

SVG = "{http://www.w3.org/2000/svg}"


class Shape:
    def __init__(self, element):
        self.lines = [text.text for text in element.iter(f"{SVG}text")]
        self.title, self.hover = self.lines[0], element.findtext(f"{SVG}title")
        rectangle = element.find(f"{SVG}rect")
        self.x, self.y, width, height = (
            float(rectangle.get(name)) for name in ("x", "y", "width", "height")
        )
        self.right, self.bottom = self.x + width, self.y + height

    def holds(self, other):
        return self.x < other.x < other.right < self.right and self.y < other.y < self.bottom

    def meets(self, other):
        across = max(self.x, other.x) < min(self.right, other.right)
        return across and max(self.y, other.y) < min(self.bottom, other.bottom)


def panels(svg, kind="node"):
    """The nodes or boxes of each panel: forward, backward, update."""
    return [
        [Shape(element) for element in panel.findall(f"{SVG}g[@class='{kind}']")]
        for panel in ET.fromstring(svg).findall(f"{SVG}g")
    ]


def titles(shapes):
    return [shape.title for shape in shapes]


def test_a_train_step_has_three_phases_with_shapes_and_source_lines(tmp_path):
    intent_program().save_svg(tmp_path / "step.svg")
    svg = (tmp_path / "step.svg").read_text(encoding="utf-8")
    forward, backward, update = panels(svg)

    assert titles(forward)[:4] == ["tokens[rows]", "tokens[offsets]", "labels", "embedding"]
    assert all("_grad" in title for title in titles(backward)) and len(backward) == 6
    assert titles(update) == ["adam"]
    assert forward[-2].lines[-3:] == ["weight [128, 77]", "bias [77]", "float32[3, 77]"]
    assert forward[-1].lines[-1] == "→ output 0"
    for embedding in (forward[3], backward[-1]):
        assert "x = self.embed(tokens)" in embedding.hover and "classifier.py:" in embedding.hover
    assert svg.count("http") == 1  # the XML namespace


def test_the_picture_in_the_manual_is_current(tmp_path):
    """Only the words are compared, since places depend on the release of Graphviz."""
    kept, fresh = Path(__file__).parents[2] / "docs/images/program.svg", tmp_path / "program.svg"
    intent_program().save_svg(fresh)
    old, new = ([x.text for x in ET.parse(path).iter(f"{SVG}text")] for path in (kept, fresh))
    assert old == new, f"If the change is meant: cp {fresh} {kept}"


def test_resnet_50_folds_to_a_page_and_opens_on_request():
    program = train_program(ResNet50(base=4), tracer.zeros([2, 3, 32, 32]))
    for nodes in panels(program.to_svg())[:2]:
        assert 10 <= len(nodes) <= 24
        assert "1–5 (Bottleneck) ×5" in titles(nodes)
    assert "model (ResNet50)" in titles(panels(program.to_svg(0))[0])
    opened = panels(program.to_svg(9))[0]
    assert titles(opened).count("conv2d") == 1 + 4 * (4 + 3)
    assert not any(a.meets(b) for a, b in itertools.combinations(opened, 2))
    with pytest.raises(ValueError, match="depth"):
        program.to_svg(-1)


def test_a_repeated_run_of_layers_is_drawn_once():
    layers = [layer for _ in range(50) for layer in (nn.Linear(4, 4), nn.Tanh())]
    svg = train_program(nn.Sequential(*layers), tracer.zeros([2, 4])).to_svg()
    assert titles(panels(svg)[0]) == ["x", "linear", "tanh", "square", "mean"]
    assert all("repeated ×50" in titles(boxes) for boxes in panels(svg, "box")[:2])


def test_branches_and_loops_are_nested_boxes():
    @tracer.to_static
    def f(x):
        while x.sum() < 100:
            if x.max() > 3:
                x = tracer.exp(x)
            else:
                x = tracer.cosh(x)
        return x

    svg = f.program(tracer.ones([3])).to_svg()
    shapes = {shape.title: shape for shape in panels(svg)[0] + panels(svg, "box")[0]}
    for outer, inner in [("while", "if"), ("if", "then"), ("then", "exp"), ("else", "cosh")]:
        assert shapes[outer].holds(shapes[inner])
    assert "if x.max() > 3:" in shapes["if"].hover
    assert "detach" not in shapes  # capture adds them, and the user wrote none


def test_an_attribute_of_an_argument_is_data_and_one_of_a_layer_is_a_weight():
    layer = nn.Linear(2, 2)

    @tracer.from_jax
    def double(x):
        return 2 * x

    program = tracer.to_static(lambda batch: double(layer(batch.image))).program
    (nodes,) = panels(program(SimpleNamespace(image=tracer.ones([1, 2]))).to_svg())
    assert titles(nodes) == ["batch.image", "linear", "from_jax double"]


def test_panels_too_wide_to_share_a_page_go_one_below_the_other():
    class Wide(nn.Layer):
        def __init__(self):
            super().__init__()
            self.heads = nn.LayerList([nn.Linear(2, width) for width in range(1, 7)])

        def forward(self, x):
            return tracer.concat([head(x) for head in self.heads], axis=1)

    svg = ET.fromstring(train_program(Wide(), tracer.zeros([1, 2])).to_svg())
    frames = svg.findall(f"{SVG}rect")
    assert len(frames) == 3 and len({frame.get("x") for frame in frames}) == 1
    assert [text.text for text in svg.findall(f"{SVG}text")][:2] == ["forward ↓", "backward ↓"]


def test_a_long_program_with_no_layers_or_repeats_is_cut_into_stretches():
    @tracer.to_static
    def f(x):
        for size in range(300, 100, -1):
            x = x[:size]
        return x

    assert len(panels(f.program(tracer.zeros([301])).to_svg())[0]) <= 24


@pytest.mark.parametrize("function", [lambda x: None, lambda x: x, lambda x: tracer.ones([])])
def test_a_program_with_nothing_to_draw_is_still_a_picture(function):
    assert len(panels(tracer.to_static(function).program(tracer.ones([2])).to_svg())) == 1


@pytest.mark.parametrize("name", ['</text><b a="&', "{a|b} -> c;", "编码器"])
def test_any_name_stays_text(name):
    model = nn.Sequential((name, nn.Sequential(nn.Linear(2, 2), nn.Tanh())))
    svg = train_program(model, tracer.zeros([1, 2])).to_svg()
    assert len(panels(svg, "box")[0]) == 2
    assert f"{name} (Sequential)" in titles(panels(svg, "box")[0])
