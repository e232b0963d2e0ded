"""Bugs planted on purpose, to show that the tests would notice. `make test-mutants` runs them."""
