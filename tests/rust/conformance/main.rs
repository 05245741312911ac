//! The conformance suite, as real processes over every transport.
