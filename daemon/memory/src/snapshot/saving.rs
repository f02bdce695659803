//! Saving a memory, and restoring one.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use faultline_host::private;

use super::format::Writer;
use super::{RestoreMode, Snapshot, SnapshotError};
use crate::page::{Page, PageBytes, ZEROS};
use crate::pages::Pages;
use crate::{Error, Memory, Options};

/// Snapshots.
impl Memory {
    /// A memory that starts as `snapshot`, with its rights. Writes go to copies, so many memories can share one
    /// snapshot. Pages that lie in the [window](Options::window) are copied at once.
    pub fn restore(snapshot: Arc<Snapshot>, options: Options) -> Result<Self, Error> {
        let mut pages = Pages::new(options)?;
        if snapshot.mode() == RestoreMode::Owned {
            snapshot.for_each(|page, bytes| pages.write(page.address(), bytes))?;
            snapshot.check_unchanged()?;
        } else {
            pages.snapshot = Some(snapshot.clone());
            for page in snapshot.numbers_in(pages.window.pages())? {
                pages.frame_to_write(page)?;
            }
        }
        pages.replace_rights(snapshot.rights().clone());
        Ok(Self { pages })
    }

    /// Writes the bytes and rights as a [`Snapshot`] file at `path`, and gives the number of pages in it.
    ///
    /// Only its owner can read the file. It appears whole or not at all, and may replace a snapshot that is in use.
    pub fn save_file(&self, path: impl AsRef<Path>) -> Result<u64, Error> {
        let draft = private::draft(&private::behind_links(path.as_ref())).map_err(SnapshotError::Write)?;
        let pages = self.save(draft.as_file())?;
        draft.commit().map_err(SnapshotError::Write)?;
        Ok(pages)
    }

    /// Like [`Memory::save_file`], front to back into a stream. Who may read that is for the caller to see to.
    pub fn save(&self, out: impl Write) -> Result<u64, Error> {
        let mut writer = Writer::new(out, &self.pages.rights)?;
        self.pages.for_each(true, |page, bytes| Ok(writer.add(page, bytes)?))?;
        Ok(writer.finish()?)
    }

    /// Fails if the mapped snapshot behind this memory was cut short or overwritten in place after it was opened.
    /// Its pages are checked only when first reached, so ask this before trusting what was read since.
    pub fn check_snapshot(&self) -> Result<(), Error> {
        self.pages.check_snapshot()
    }
}

impl Pages {
    /// A checked copy of `page`, if the `bytes` that were found for it lie in a file, which others could change.
    pub(crate) fn copy_if_mapped(&mut self, page: Page, bytes: *const PageBytes) -> Result<Option<&PageBytes>, Error> {
        let Some(snapshot) = self.snapshot.as_ref().filter(|snapshot| snapshot.maps(bytes)) else { return Ok(None) };
        let copy = self.lent.get_or_insert_with(|| Box::new(ZEROS));
        snapshot.find(page, copy)?.ok_or(SnapshotError::Changed)?;
        Ok(Some(copy))
    }
}
