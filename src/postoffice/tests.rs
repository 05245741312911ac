//! Whole jobs in virtual time.
