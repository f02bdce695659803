//! The open files of a job.

use std::fs::File;

/// Everything that a job reads or writes. Names are only for messages.
#[derive(Debug, Default)]
pub struct Files {
    /// One for each virtual CPU.
    pub traces: Vec<Trace>,
    /// The snapshot that each memory starts from.
    pub restore: Option<Named>,
    /// An empty file for the snapshot at the end. The giver makes it durable, and only if the outcome has
    /// `saved_pages`.
    pub save: Option<Named>,
    /// None, or an empty file for each trace, open for reading and writing.
    pub spill: Vec<File>,
}

/// One trace: a file or pipe, or the thread files of a folder.
#[derive(Debug)]
pub struct Trace {
    /// What the user called it.
    pub name: String,
    /// Its descriptors.
    pub files: Vec<File>,
}

/// A file with what the user called it.
#[derive(Debug)]
pub struct Named {
    /// What the user called it.
    pub name: String,
    /// Its descriptor.
    pub file: File,
}
