//! Opens what a path names: one file, or the thread files of a DynamoRIO folder.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{Dir, Mode, OFlags, openat};

use crate::MAX_THREAD_FILES;
use crate::error::{Result, TraceError};

/// The last two are not read, but are listed so that they are refused by name and not passed over.
const ENDINGS: [&str; 7] = [".trace", ".trace.gz", ".trace.zip", ".trace.zst", ".trace.xz", ".trace.lz4", ".trace.sz"];

/// Opens the files of the trace at `path`, for [`Reader::open_files`](crate::Reader::open_files).
/// `-` is standard input, and a DynamoRIO folder gives its thread files in the order of their names.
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
    let mut files = thread_files(&file)?;
    // DynamoRIO's own folder keeps them in `trace/`, beside `raw/`.
    if files.is_empty()
        && let Ok(inner) = openat(&file, "trace", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
    {
        files = thread_files(&inner.into())?;
    }
    if files.is_empty() {
        return Err(TraceError::Directory(
            "it holds no DynamoRIO thread files (*.trace, *.trace.gz, *.trace.zip)".into(),
        ));
    }
    Ok(files)
}

fn thread_files(folder: &File) -> Result<Vec<File>> {
    let mut names = Vec::new();
    for entry in Dir::read_from(folder)? {
        let name = entry?.file_name().to_owned();
        let bytes = name.to_bytes();
        if !bytes.starts_with(b".") && ENDINGS.iter().any(|ending| bytes.ends_with(ending.as_bytes())) {
            names.push(name);
        }
        if names.len() > MAX_THREAD_FILES {
            return Err(TraceError::Directory(format!("it is over the limit of {MAX_THREAD_FILES} thread files")));
        }
    }
    names.sort();
    let open = |name: &std::ffi::CString| -> Result<File> {
        // Without NONBLOCK, opening a named pipe would wait for a writer.
        let file = File::from(openat(folder, name, OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty())?);
        if file.metadata()?.is_file() {
            Ok(file)
        } else {
            Err(TraceError::NotATrace("it is not a regular file".into()))
        }
    };
    let named = |name: &std::ffi::CString, error| TraceError::Thread { name: name.to_string_lossy().into(), error };
    names.iter().map(|name| open(name).map_err(|error| named(name, Box::new(error)))).collect()
}
