//! Tells the compiler which way a branch mostly goes. It takes each for an even chance, so behind a dozen checks it would
//! count the usual path as rare, and neither inline there nor keep values in registers.

/// Marks the path that calls it as rare.
#[cold]
#[inline(always)]
pub(crate) fn cold_path() {}

#[inline(always)]
pub(crate) fn unlikely(condition: bool) -> bool {
    if condition {
        cold_path();
    }
    condition
}

#[inline(always)]
pub(crate) fn likely(condition: bool) -> bool {
    !unlikely(!condition)
}
