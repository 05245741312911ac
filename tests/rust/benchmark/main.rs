//! `tests/test_benchmark`, as users run it.
