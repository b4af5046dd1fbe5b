"""The interpreter. It runs a function's syntax tree, with one small handler for each construct.

Nothing happens here unless a handler allows it, so whatever is unknown ends the trace. The modules
call each other in circles, as the language does; they import each other by module for that reason.
"""
