"""What a trace leaves behind besides its Program, as data. `jit.codegen` turns it into Python.

sources       how to read a value again on a later call
conditions    the guards: what must hold of those values for the trace to apply
builder       collects both while a function is traced
outputs       how to build the call's results from the Program's outputs
effects       how to change outside state as the function would have
replay        the functions that outputs and effects call to compute on the host and to report
"""
