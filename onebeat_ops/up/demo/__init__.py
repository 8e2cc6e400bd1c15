"""Used only by `onebeat up --demo`, the tests and the benchmarks."""
