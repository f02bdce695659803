//! Measuring: the virtual clock, the sampler, symbols and phase rules.

pub mod stacks;
