//! Samplers, symbols and phase rules.
