"""A model's density as a small expression graph, evaluated in batches by NumPy.

Shapes and data are known when the graph is built, so it can be simplified, analysed and
run within milliseconds, with nothing to compile.
"""
