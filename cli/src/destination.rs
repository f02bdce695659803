//! The file that a recording or a captured trace goes to.
//!
//! It must have its name while it grows, or `kill -9` would leave nothing. So it takes the name as soon as it holds
//! something, and until it is complete the file that had the name stays as `NAME.old`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::output::Draft;

pub(crate) struct Destination {
    path: PathBuf,
    unnamed: Option<Draft>,
    replaced: Option<PathBuf>,
}

impl Destination {
    /// Also gives the file to append to, before and after it has its name.
    pub(crate) fn create(path: &Path) -> Result<(Self, File)> {
        let draft = Draft::create(path)?;
        let file = draft.file().try_clone()?;
        Ok((Self { path: path.to_owned(), unnamed: Some(draft), replaced: None }, file))
    }

    /// Gives the file its name, if it has none yet.
    pub(crate) fn publish(&mut self) -> Result<()> {
        let Some(draft) = self.unnamed.take() else { return Ok(()) };
        let real = self.path.canonicalize().ok().filter(|real| real.is_file() && self.path != Path::new("-"));
        let Some(real) = real else { return draft.commit() };
        // One that an earlier crash left is kept too.
        let suffixes = std::iter::once("old".to_owned()).chain((1u64..).map(|number| format!("old{number}")));
        let old = suffixes.map(|suffix| real.with_added_extension(suffix)).find(|old| old.symlink_metadata().is_err());
        let old = old.expect("the suffixes never end");
        // A link leaves no moment without the name, but some file systems have none, and another user's file allows none.
        let is_linked = fs::hard_link(&real, &old).is_ok();
        if !is_linked {
            fs::rename(&real, &old).with_context(|| format!("cannot keep {} as {}", real.display(), old.display()))?;
        }
        let committed = draft.commit();
        if committed.is_ok() || is_linked || fs::rename(&old, &real).is_err() {
            self.replaced = Some(old);
        }
        committed
    }

    /// Makes the complete `file` durable, and lets go of what it replaced.
    pub(crate) fn finish(self, file: &File) -> Result<()> {
        if let Some(draft) = self.unnamed {
            return draft.commit();
        }
        if file.metadata()?.is_file() {
            file.sync_all()?;
        }
        Ok(self.replaced.map_or(Ok(()), fs::remove_file)?)
    }

    /// Where the file that this replaced still is.
    pub(crate) fn replaced(&self) -> Option<&Path> {
        self.replaced.as_deref()
    }

    pub(crate) fn is_published(&self) -> bool {
        self.unnamed.is_none()
    }
}
