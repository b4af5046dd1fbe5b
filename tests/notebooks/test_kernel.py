"""Working in a notebook, tried in a real IPython kernel."""

import ast
import textwrap
import time

import pytest
from jupyter_client.manager import start_new_kernel

TIMEOUT = 180


class Kernel:
    def __init__(self, folder):
        self.folder = folder
        self.manager, self.client = start_new_kernel(startup_timeout=TIMEOUT, cwd=folder)

    def messages(self, cell, on_output=None):
        found = []

        def hear(message):
            found.append(message)
            if on_output and message["msg_type"] == "stream":
                on_output()

        self.client.execute_interactive(
            textwrap.dedent(cell), output_hook=hear, timeout=TIMEOUT, stop_on_error=False
        )
        return {message["msg_type"]: message["content"] for message in found}

    def run(self, *cells):
        for cell in cells:
            found = self.messages(cell)
            assert "error" not in found, found["error"]["evalue"]
        return found

    def value(self, expression):
        return ast.literal_eval(
            self.run(f"print(repr({expression}), end='')")["stream"]["text"].strip()
        )


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    kernel = Kernel(tmp_path_factory.mktemp("kernel"))
    yield kernel
    kernel.client.stop_channels()
    kernel.manager.shutdown_kernel(now=True)


@pytest.fixture
def kernel(running):
    running.run(
        "%reset -f", "import tracer, numpy as np\nfrom tracer import nn\nx = tracer.ones([2])"
    )
    return running


def test_a_redefined_function_helper_or_global_takes_effect_on_the_next_call(kernel):
    cell = "@tracer.to_static(full_graph=True)\ndef f(x):\n    return helper(x) {} scale"
    kernel.run("scale = 2.0", "def helper(x):\n    return x + 1", cell.format("*"))
    for change, expected in [
        ("pass", 4),
        ("scale = 3.0", 6),
        ("def helper(x):\n    return x + 10", 33),
        ("helper = lambda x: -x", -3),
        (cell.format("+"), 2),
        ("scale = tracer.to_tensor(7.0)", 6),
    ]:
        kernel.run(change)
        assert kernel.value("[f(x).tolist() for _ in range(2)]") == [[expected] * 2] * 2


def test_a_redefined_class_or_method_takes_effect_on_the_next_call(kernel):
    cell = """
    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.__shift = {}

        def forward(self, x):
            return x + self.__shift

    net = Net()
    """
    kernel.run(cell.format(1), "f = tracer.to_static(lambda x: net(x), full_graph=True)")
    assert kernel.value("f(x).tolist()") == [2, 2]
    kernel.run(cell.format(5))
    assert kernel.value("f(x).tolist()") == [6, 6]
    kernel.run("def forward(self, x):\n    return x * 9\nNet.forward = forward")
    assert kernel.value("f(x).tolist()") == [9, 9]


@pytest.mark.parametrize(
    "first", ["", "%%time", "%time pass", "await __import__('asyncio').sleep(0)"]
)
def test_a_function_defined_in_a_cell_is_captured_whole(kernel, first):
    kernel.run(
        f"""\
        {first}
        import math

        @tracer.to_static(full_graph=True)
        def f(x):
            while x.sum() < 10:
                x = x * math.sqrt(4)
            return sum(x * k for k in (1, 2))
        """
    )
    assert kernel.value("f(x).tolist()") == [24, 24]


def test_displays_and_errors_name_the_cell(kernel):
    found = kernel.run("@tracer.to_static\ndef f(x):\n    return tracer.log(x - 2)\nf(x);")
    place = f"In[{found['execute_input']['execution_count']}]"
    for expression, part in [("f.program(x)", "<svg"), ("f.explain()", "<table")]:
        data = kernel.run(expression)["execute_result"]["data"]
        assert part in data["text/html"]
        assert place in data["text/html"] and place in data["text/plain"]
    assert f"{place}:3" in kernel.messages("with tracer.check_numerics(): f(x)")["error"]["evalue"]
    for expression in ("x", "nn.Linear(2, 2)", "tracer.Ragged.from_list([[1]])"):
        assert "text/html" in kernel.run(expression)["execute_result"]["data"]
    assert "text/html" not in kernel.run("nn.Linear")["execute_result"]["data"]


def test_timeit_traces_once(kernel):
    kernel.run("@tracer.to_static\ndef f(x):\n    return x * 2", "t = %timeit -o -n 50 -r 2 f(x)")
    assert kernel.value("[(e.kind, e.count) for e in f.explain().events]") == [("trace", 1)]


def test_autoreload_reaches_functions_helpers_and_live_layers(kernel):
    module = """
    import tracer

    def helper(x):
        return x + {0}

    @tracer.to_static(full_graph=True)
    def f(x):
        return helper(x) * {0}

    class Net(tracer.nn.Layer):
        def forward(self, x):
            return x - {0}

    class Decorated(tracer.nn.Layer):
        @tracer.to_static(full_graph=True)
        def forward(self, x):
            return x * {0}
    """
    path = kernel.folder / "edited.py"
    path.write_text(textwrap.dedent(module.format(2)))
    kernel.run(
        "%load_ext autoreload\n%autoreload 2",
        "import edited\nfrom edited import f",
        "g = tracer.to_static(lambda x: edited.helper(x), full_graph=True)",
        "calls = [f, g, tracer.to_static(edited.Net(), full_graph=True), edited.Decorated()]",
    )
    results = "[call(x)[0].item() for call in [edited.f, f, *calls]]"
    try:
        assert kernel.value(results) == [6, 6, 6, 3, -1, 2]
        path.write_text(textwrap.dedent(module.format(10)))
        assert kernel.value(results) == [110, 110, 110, 11, -9, 10]
        path.write_text("import math\nLIMIT = math.pi\n" + textwrap.dedent(module.format(100)))
        assert kernel.value(results) == [10100, 10100, 10100, 101, -99, 100]
        # When only plain functions change, it patches them from text that is in no file.
        edit = path.read_text().replace("x + 100", "x + 1000").replace("x - 100", "x - 5")
        path.write_text(edit)
        assert kernel.value(results) == [100100, 100100, 100100, 1001, -4, 100]
        assert kernel.value("g.program(x).ops[0].source.line") == 7
    finally:
        kernel.run("%autoreload 0")


MODEL = """
class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(2, {width}), nn.Linear({width}, {width})

    def forward(self, x):
        return self.b(self.a(x).tanh())

def make():
    tracer.seed(0)
    net = Net()
    opt = tracer.optimizer.Adam(1e-4, parameters=net.parameters())

    @tracer.to_static(full_graph=True)
    def step(x):
        loss = (net(x) - 100).square().mean()
        loss.backward()
        opt.step()
        opt.clear_grad()
        return loss

    return net, step, opt

net, step, opt = make()
"""


def test_an_interrupted_training_cell_loses_nothing(kernel):
    kernel.run(MODEL.format(width=80), "step(x)")
    training = """
    import time
    end = time.monotonic() + 5  # Python drops an interrupt that lands in a finalizer
    print('started', end='', flush=True)
    while time.monotonic() < end:
        step(x)
    """

    def interrupt():
        time.sleep(0.1)  # by now the kernel has left its own code
        kernel.manager.interrupt_kernel()

    errors = [kernel.messages(training, interrupt).get("error") for _ in range(20)]
    names = [error["ename"] for error in errors if error]
    assert len(names) > 10 and set(names) == {"KeyboardInterrupt"}
    kernel.run(
        """
        step(x)
        steps = int(opt.state_dict()['steps'].max())
        twin, twin_step, twin_opt = make()
        for _ in range(steps):
            twin_step(x)
        for ours, theirs in [(net, twin), (opt, twin_opt)]:
            for name, tensor in ours.state_dict().items():
                np.testing.assert_array_equal(tensor.numpy(), theirs.state_dict()[name].numpy())
        """
    )
    assert kernel.value("steps") > 20


def test_redefining_a_model_100_times_does_not_grow_memory(kernel):
    """Each model with its optimizer holds 3 MB, so keeping them all would take 300 MB."""
    cell = MODEL.format(width=512) + "loss = step(x).item()\nforward = tracer.to_static(net)(x)"
    sizes = "len(jax.live_arrays()), sys.getallocatedblocks(), psutil.Process().memory_info().rss"
    measure = f"(gc.collect(), {sizes})[1:]"
    # The heap first grows to hold the models that pile up between two runs of the collector.
    kernel.run("import gc, jax, psutil, sys", *[cell] * 60)
    arrays, objects, resident = kernel.value(measure)
    kernel.run(*[cell] * 100)
    arrays_after, objects_after, resident_after = kernel.value(measure)
    assert arrays_after <= arrays
    assert objects_after - objects < 100 * 50  # IPython's history keeps a few for each cell
    assert resident_after - resident < 100e6
