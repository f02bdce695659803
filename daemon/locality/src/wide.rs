//! Picks wider instructions at run time.

/// Runs `work`, which must be inlined, with AVX2 and BMI2 where the processor has them.
#[inline(always)]
pub(crate) fn with_wide_instructions<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") && is_x86_feature_detected!("lzcnt") {
        #[target_feature(enable = "avx2,bmi2,lzcnt")]
        fn wide<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor has the three features, as was just checked.
        return unsafe { wide(work) };
    }
    work()
}
