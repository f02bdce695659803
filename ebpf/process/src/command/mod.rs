//! The supervisor of child processes: every command that faultline measures is started, signalled and reaped here.
//!
//! A command is first a [`HeldCommand`], which has been forked and waits before its exec, and then a
//! [`RunningCommand`]. It starts with the environment, the ignored signals, the closed descriptors and the descriptor
//! limit that faultline itself was started with, and it does not outlive its `RunningCommand`.

mod exit_watch;
mod held;
mod inherited;
mod relay;
mod running;

pub use exit_watch::ExitWatch;
pub use held::{HeldCommand, cannot_run};
pub use inherited::given_variable;
pub(crate) use relay::block_signals;
pub use relay::{SIGNAL_ECHO, passes_on_signals};
pub use running::{RunningCommand, Spent, shell_status};

/// Whatever measures a command.
pub trait CommandObserver: Send + Sync {
    /// The command is about to be let go.
    fn starts(&self);
    /// It has ended and is not yet reaped, or its exec has failed.
    fn ended(&self);
}
