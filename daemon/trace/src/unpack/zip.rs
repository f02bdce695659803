//! The trace in a zip archive: its one file, or DynamoRIO's `chunk.NNNN` members joined in order.

use std::env::temp_dir;
use std::io::{self, Read, Seek, SeekFrom};

use memchr::memmem;
use self_cell::{MutBorrow, self_cell};
use zip::ZipArchive;
use zip::read::ZipFile;
use zip::result::ZipError;

use crate::error::TraceError;
use crate::source::{FileStream, Stop};

type Archive = ZipArchive<FileStream>;
type Contents<'a> = ZipFile<'a, FileStream>;

self_cell!(
    /// A member being read, with the archive that it borrows.
    struct Member {
        owner: MutBorrow<Archive>,
        #[not_covariant]
        dependent: Contents,
    }
);

pub(super) struct Members {
    archive: Archive,
    waiting: std::vec::IntoIter<usize>,
    current: Option<Member>,
}

impl Members {
    pub(super) fn new(file: FileStream) -> io::Result<Self> {
        let archive = ZipArchive::new(file.clone()).map_err(|error| match error {
            ZipError::Io(error) => error,
            _ => unsupported(format!("is cut off or damaged: its index cannot be read ({error})")),
        })?;
        if archive.offset() > 0 || is_followed(&archive, file.untallied())? {
            return Err(unsupported("is several archives joined; unzip each, and join what they hold"));
        }
        let mut names: Vec<(usize, &str)> = archive.file_names().enumerate().filter(|file| is_wanted(file.1)).collect();
        if names.is_empty() {
            return Err(unsupported("holds no file"));
        }
        names.sort_by_key(|(_, name)| chunk(name).map(|(_, number)| number));
        names.windows(2).try_for_each(|pair| check_order(pair[0].1, pair[1].1))?;
        let waiting = names.iter().map(|&(place, _)| place).collect::<Vec<_>>().into_iter();
        Ok(Self { archive, waiting, current: None })
    }

    fn open(&self, place: usize) -> io::Result<Member> {
        let archive = MutBorrow::new(self.archive.clone());
        Member::try_new(archive, |archive| archive.borrow_mut().by_index(place)).map_err(|error| match error {
            ZipError::UnsupportedArchive(_) => {
                unsupported("is encrypted or not deflated; pipe it in through `unzip -p`")
            }
            _ => error.into(),
        })
    }
}

impl Read for Members {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(member) = &mut self.current {
                let count = member.with_dependent_mut(|_, contents| contents.read(buffer))?;
                if count > 0 || buffer.is_empty() {
                    return Ok(count);
                }
            }
            let Some(place) = self.waiting.next() else { return Ok(0) };
            self.current = Some(self.open(place)?);
        }
    }
}

/// An archive's index comes last, and only it gives every member's length. So one in a pipe is copied to a file.
pub(super) fn copy(input: impl Read, stop: &Stop) -> io::Result<FileStream> {
    FileStream::copy_of(input, stop).map_err(|error| match error.downcast::<TraceError>() {
        Ok(beneath) => io::Error::other(beneath),
        Err(error) => unsupported(format!("cannot be copied from its pipe to {}: {error}", temp_dir().display())),
    })
}

fn unsupported(problem: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, problem.into())
}

/// Whether another archive starts after the end of this one's index.
fn is_followed(archive: &Archive, mut file: FileStream) -> io::Result<bool> {
    const INDEX_END: &[u8] = b"PK\x05\x06";
    const MEMBER_START: &[u8] = b"PK\x03\x04";
    /// More than any writer spends on an entry of the index, and the longest comment after it.
    const ENTRY_BYTES: u64 = 1 << 10;
    const COMMENT_BYTES: u64 = 65 << 10;
    let mut index = Vec::new();
    file.seek(SeekFrom::Start(archive.central_directory_start()))?;
    file.take(archive.len() as u64 * ENTRY_BYTES + COMMENT_BYTES).read_to_end(&mut index)?;
    Ok(memmem::find(&index, INDEX_END).is_some_and(|end| memmem::find(&index[end..], MEMBER_START).is_some()))
}

/// Folders, and what a Mac adds to an archive, are passed over.
fn is_wanted(name: &str) -> bool {
    let base = name.rsplit('/').next().unwrap_or_default();
    !base.is_empty() && !base.starts_with('.') && !name.starts_with("__MACOSX/")
}

/// The folder and the number of a chunk.
fn chunk(name: &str) -> Option<(&str, u64)> {
    let (folder, number) = name.rsplit_once("chunk.")?;
    Some((folder, number.parse().ok()?))
}

fn check_order(first: &str, second: &str) -> io::Result<()> {
    let chunks = (chunk(first), chunk(second));
    let (first, second) = (first.escape_debug(), second.escape_debug());
    match chunks {
        (Some(last), Some(this)) if last.0 == this.0 && last.1.checked_add(1) == Some(this.1) => Ok(()),
        (Some(_), Some(_)) => Err(unsupported(format!("has {second} after {first}: a chunk is missing"))),
        _ => Err(unsupported(format!("holds several files ({first}, {second}); pipe one in through `unzip -p`"))),
    }
}
