//! What the engine needs from the program around it.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use faultline_account::machine::Machine;

/// The user's side of a comparison.
pub trait Frontend {
    /// Set once the user has asked to stop.
    fn interrupt(&self) -> Arc<AtomicBool>;
    /// Says what is running now. It is called only between runs.
    fn show(&self, status: &str);
    /// Tells the user something that should stay in sight.
    fn remark(&self, text: &str);
    /// Shows what a command printed.
    fn pass_on(&self, output: &mut dyn Read);
    /// Writes a whole file, or leaves it as it was.
    fn write_file(&self, path: &Path, text: &str) -> Result<()>;
    /// This machine and this build.
    fn machine(&self) -> Machine;

    /// Whether the user has asked to stop.
    fn is_interrupted(&self) -> bool {
        self.interrupt().load(Relaxed)
    }
}

/// A request that cannot be met as it stands.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Mistake(pub(crate) String);
