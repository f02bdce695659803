//! Many thread files behind one descriptor, for a folder that has more of them than a process may keep open.
//!
//! A bundle is an unnamed temporary file: [`MAGIC`], then for each thread file a [`Head`], its name and its bytes.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::MAX_THREAD_FILES;
use crate::error::{Result, TraceError};
use crate::source::Extent;

const MAGIC: &[u8; 20] = b"faultline threads 1\n";
const MAX_NAME: u64 = 1 << 10;

/// The file's place among all of the folder's, the length of its name, and its own length.
type Head = [[u8; 8]; 3];

pub(super) struct Bundle(File);

impl Bundle {
    pub(super) fn new() -> io::Result<Self> {
        let mut file = tempfile::tempfile()?;
        file.write_all(MAGIC)?;
        Ok(Self(file))
    }

    pub(super) fn add(&mut self, place: usize, name: &str, file: File) -> io::Result<()> {
        let length = file.metadata()?.len();
        let head: Head = [place as u64, name.len() as u64, length].map(u64::to_le_bytes);
        self.0.write_all(&[head.as_flattened(), name.as_bytes()].concat())?;
        let copied = io::copy(&mut file.take(length), &mut self.0)?;
        if copied < length { Err(io::Error::other(format!("{name} shrank"))) } else { Ok(()) }
    }

    pub(super) fn finish(mut self) -> io::Result<File> {
        self.0.rewind().map(|()| self.0)
    }
}

/// Where the stored bytes of one thread are.
pub(crate) struct ThreadFile {
    pub(crate) name: String,
    pub(crate) file: Arc<File>,
    /// `None` if it is empty, or not a regular file.
    pub(crate) extent: Option<Extent>,
}

/// The thread files behind `files`, of which the last may be a bundle, in the folder's order.
pub(crate) fn thread_files(mut files: Vec<File>) -> Result<Vec<ThreadFile>> {
    let mut start = [0; MAGIC.len()];
    let bundle = files.pop_if(|last| last.read_exact_at(&mut start, 0).is_ok() && start == *MAGIC);
    let mut threads = Vec::new();
    for (index, file) in files.into_iter().enumerate() {
        let path = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap_or_default();
        let name = path.file_name().map_or_else(|| (index + 1).to_string(), |name| name.to_string_lossy().into_owned());
        threads.push(ThreadFile { name, extent: Extent::of(&file)?, file: Arc::new(file) });
    }
    let mut bundled = bundle.map(contents).transpose()?.unwrap_or_default();
    bundled.sort_by_key(|&(place, _)| place);
    for (place, thread) in bundled {
        threads.insert(threads.len().min(place as usize), thread);
    }
    Ok(threads)
}

fn contents(bundle: File) -> Result<Vec<(u64, ThreadFile)>> {
    let (size, file) = (bundle.metadata()?.len(), Arc::new(bundle));
    let (mut offset, mut threads) = (MAGIC.len() as u64, Vec::new());
    while offset < size {
        let mut head = Head::default();
        file.read_exact_at(head.as_flattened_mut(), offset)?;
        let [place, name_length, length] = head.map(u64::from_le_bytes);
        if name_length > MAX_NAME || length > size || threads.len() == MAX_THREAD_FILES {
            return Err(TraceError::NotATrace("its last file is a damaged bundle of thread files".into()));
        }
        let mut name = vec![0; name_length as usize];
        file.read_exact_at(&mut name, offset + size_of::<Head>() as u64)?;
        let start = offset + size_of::<Head>() as u64 + name_length;
        offset = start + length;
        let extent = (length > 0).then_some(Extent { start, end: offset });
        threads.push((place, ThreadFile { name: String::from_utf8_lossy(&name).into(), file: file.clone(), extent }));
    }
    Ok(threads)
}
