"""The asv benchmarks.

asv loads the benchmarks from the working tree and the package from the commit under test. Therefore import sibling
modules relatively, and the package absolutely.
"""
