"""A Program in a notebook."""

from __future__ import annotations

from tracer.runtime.program import Program
from tracer.viz.markup import counted, escape, heading, page


def program_html(program: Program) -> str:
    sizes = (sum(1 for _ in program.walk()), "op"), (len(program.inputs), "input")
    facts = [counted(*size) for size in (*sizes, (len(program.outputs), "output"))]
    try:
        body, hint = program.to_svg(), "hover for source lines"
    except ImportError:
        body, hint = f"<pre>{escape(program)}</pre>", "pip install pygraphviz for a picture"
    return page(heading("Program", *facts, hint) + body)
