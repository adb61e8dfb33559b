"""The Driftline service. Its names for Python programs are in the package `driftline`."""
