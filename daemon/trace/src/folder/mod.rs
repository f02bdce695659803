//! Opens what a path names: one file, or the thread files of a DynamoRIO folder.

pub(crate) mod bundle;

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, openat, statat};
use rustix::process::{Resource, getrlimit};

use self::bundle::Bundle;
use crate::error::{Result, TraceError};
use crate::formats::starts_drmemtrace;
use crate::source::{Extent, FileStream, Stop, Tally};
use crate::{MAX_DECOMPRESSOR_MEMORY, MAX_THREAD_FILES, unpack};

/// How the names of DynamoRIO's other files start.
const AUXILIARY: [&str; 6] =
    ["serial_schedule.bin", "cpu_schedule.bin", "modules.log", "funclist.log", "encodings.bin", "v2p.textproto"];
/// The most descriptors that a trace takes, which a request to the daemon can carry.
const MAX_OPEN: u64 = 4000;

/// Opens the files of the trace at `path`, for [`Reader::open_files`](crate::Reader::open_files).
/// `-` is standard input, and a DynamoRIO folder gives its thread files in the order of their names.
///
/// A folder takes at most a quarter of the process's limit on open files. If it has more thread files than that, the
/// smallest are copied into one temporary file, which is the last of the result.
pub fn open_path(path: &Path) -> Result<Vec<File>> {
    if path == Path::new("-") {
        return expand(std::io::stdin().as_fd().try_clone_to_owned()?.into());
    }
    expand(File::open(path)?)
}

/// `file` itself, or the thread files in it if it is a directory.
pub(crate) fn expand(file: File) -> Result<Vec<File>> {
    if !file.metadata()?.is_dir() {
        return Ok(vec![file]);
    }
    let mut folder = Folder { top: file, threads: Vec::new(), has_raw: false };
    folder.search(Path::new("."), 0)?;
    if !folder.threads.is_empty() {
        return folder.open_threads();
    }
    Err(TraceError::Directory(
        match folder.has_raw {
            true => "it holds DynamoRIO's raw files, which need its post-processing first: `drraw2trace -indir FOLDER`",
            false => "it holds no DynamoRIO thread files",
        }
        .into(),
    ))
}

struct Folder {
    top: File,
    /// The path of each thread file below `top`, and its length.
    threads: Vec<(PathBuf, u64)>,
    has_raw: bool,
}

impl Folder {
    /// Finds the thread files in `path`, or else in its `trace` or `window.NNNN` folders.
    fn search(&mut self, path: &Path, depth: u32) -> Result<()> {
        let (found_before, mut inner) = (self.threads.len(), Vec::new());
        for name in self.names(path)? {
            let (text, path) = (name.to_string_lossy(), path.join(&name));
            let is_named_so = text.split('.').skip(1).any(|part| part == "trace" || part == "memtrace");
            let found = match statat(&self.top, &path, AtFlags::empty()) {
                Ok(found) => found,
                Err(error) if is_named_so => return Err(TraceError::from(error).in_thread(&text)),
                Err(_) => continue,
            };
            let (kind, length) = (FileType::from_raw_mode(found.st_mode), found.st_size as u64);
            if kind == FileType::Directory {
                self.has_raw |= text == "raw";
                inner.extend((depth < 2 && (text == "trace" || text.starts_with("window."))).then_some(path));
            } else if text.starts_with("drmemtrace.") && text.rsplit('.').take(2).any(|part| part == "raw") {
                self.has_raw = true;
            } else if is_named_so || kind == FileType::RegularFile && self.holds_thread(&path)? {
                self.threads.push((path, length));
            }
            if self.threads.len() > MAX_THREAD_FILES {
                return Err(TraceError::Directory(format!("it is over the limit of {MAX_THREAD_FILES} thread files")));
            }
        }
        if self.threads.len() == found_before {
            inner.iter().try_for_each(|path| self.search(path, depth + 1))?;
        }
        Ok(())
    }

    /// The names in `path` that may matter, in order.
    fn names(&self, path: &Path) -> Result<Vec<PathBuf>> {
        let mut names = Vec::new();
        for entry in Dir::new(openat(&self.top, path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)? {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if !name.starts_with(b".") && !AUXILIARY.iter().any(|start| name.starts_with(start.as_bytes())) {
                names.push(PathBuf::from(OsStr::from_bytes(name)));
            }
        }
        names.sort();
        Ok(names)
    }

    /// Whether the file starts as a thread's trace does. One that cannot be read may be one, so that is an error.
    fn holds_thread(&self, path: &Path) -> Result<bool> {
        let file = self.open(path)?;
        let look = || -> Result<bool> {
            let Some(extent) = Extent::of(&file)? else { return Ok(false) };
            let stream = FileStream::new(Arc::new(file), extent, &Stop::new(Arc::default()), &Tally::default());
            let mut start = Vec::new();
            unpack::thread_file(stream, MAX_DECOMPRESSOR_MEMORY)?.take(16).read_to_end(&mut start)?;
            Ok(starts_drmemtrace(&start))
        };
        look().map_err(|error| error.in_thread(&name_of(path)))
    }

    fn open(&self, path: &Path) -> Result<File> {
        let open = || -> Result<File> {
            // Without NONBLOCK, opening a named pipe would wait for a writer.
            let file = File::from(openat(&self.top, path, OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty())?);
            let is_file = file.metadata()?.is_file();
            is_file.then_some(file).ok_or(TraceError::NotATrace("it is not a regular file".into()))
        };
        open().map_err(|error| error.in_thread(&name_of(path)))
    }

    fn open_threads(&self) -> Result<Vec<File>> {
        // A job duplicates each descriptor, and needs some of its own.
        let most_open = (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4).clamp(1, MAX_OPEN) as usize;
        let mut by_length: Vec<usize> = (0..self.threads.len()).collect();
        by_length.sort_by_key(|&place| self.threads[place].1);
        let (smallest, largest) = by_length.split_at_mut(self.threads.len().saturating_sub(most_open));
        largest.sort_unstable();
        let mut files = largest.iter().map(|&place| self.open(&self.threads[place].0)).collect::<Result<Vec<_>>>()?;
        if !smallest.is_empty() {
            let no_room = |error| {
                TraceError::Directory(format!(
                    "it has more thread files than `ulimit -n` lets stay open, and the smallest cannot be copied to \
                     {}: {error}",
                    std::env::temp_dir().display()
                ))
            };
            let mut bundle = Bundle::new().map_err(no_room)?;
            for &mut place in smallest {
                let path = &self.threads[place].0;
                bundle.add(place, &name_of(path), self.open(path)?).map_err(no_room)?;
            }
            files.push(bundle.finish()?);
        }
        Ok(files)
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
