//! What can be wrong with a trace. Messages leave out the trace's name, which only the caller knows.

use std::io;

use crate::{Format, MAX_ACCESS_SIZE, MAX_LINE, Remedy};

/// The result of reading a trace.
pub type Result<T, E = TraceError> = std::result::Result<T, E>;

/// Why a trace cannot be read to its end.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TraceError {
    /// The stop flag was raised while the reader waited or worked.
    #[error("interrupted")]
    Interrupted,
    /// The system refused to open or read a file.
    #[error(transparent)]
    Io(io::Error),
    /// A mapping or a buffer could not be had.
    #[error(transparent)]
    Mapping(#[from] faultline_mapping::MapError),
    /// The options make no sense.
    #[error("{0}")]
    Options(String),
    /// The file shrank under the reader.
    #[error("the trace was cut short while {}: it had {had} bytes when opened", if *.mapped { "mapped" } else { "being read" })]
    CutShort {
        /// The length at the start.
        had: u64,
        /// Whether the file was mapped rather than read.
        mapped: bool,
    },
    /// A directory that holds no DynamoRIO thread files.
    #[error("is a directory, not a trace: {0}")]
    Directory(String),
    /// The content fits no format.
    #[error("not a trace: {0}")]
    NotATrace(String),
    /// The content is known, but is a variant or a wrapping that is not read.
    #[error("{0}")]
    Unsupported(String),
    /// The content cannot be read with these options, but perhaps with others.
    #[error("{problem}")]
    Unclear {
        /// What was found.
        problem: String,
        /// The option that may help.
        remedy: Remedy,
    },
    /// A tool's log that records no access.
    #[error("this {} holds no accesses: {advice}", .format.describe("log"))]
    NoAccesses {
        /// The format of the log.
        format: Format,
        /// How such a log comes about.
        advice: &'static str,
    },
    /// A bad record of a binary trace.
    #[error("bad {format} record at byte offset {offset}: {flaw}")]
    Record {
        /// The format being read.
        format: Format,
        /// Where the record starts, counted after decompression.
        offset: u64,
        /// What is wrong with it.
        flaw: Flaw,
    },
    /// A bad chunk of a packed trace.
    #[error("bad packed chunk at byte offset {offset}: {flaw}")]
    Chunk {
        /// Where the chunk starts.
        offset: u64,
        /// What is wrong with it.
        flaw: Flaw,
    },
    /// A bad line of a text trace.
    #[error("line {line}: {flaw}, in this {}: \"{text}\"", .format.describe("line"))]
    Line {
        /// The format being read.
        format: Format,
        /// The number of the line, from 1.
        line: u64,
        /// What is wrong with it.
        flaw: Flaw,
        /// How the line starts, escaped.
        text: String,
    },
    /// A compressed stream or an archive that is cut off, damaged or of a kind that is not read.
    #[error("the {container} data {problem}")]
    Archive {
        /// `gzip`, `zstd`, `xz`, `lz4`, `zip` or `UTF-16`.
        container: &'static str,
        /// What is wrong with it.
        problem: String,
    },
    /// An error in one file of a folder.
    #[error("thread file {name}: {error}")]
    Thread {
        /// The file's name, or its place in the list.
        name: String,
        /// What is wrong with it.
        error: Box<TraceError>,
    },
}

impl TraceError {
    /// The change of options that may cure this error.
    pub fn remedy(&self) -> Option<Remedy> {
        match self {
            Self::Unclear { remedy, .. } => Some(remedy.clone()),
            Self::Line { flaw: Flaw::NotDecimal, .. } => Some(Remedy::Radix(16)),
            Self::Line { flaw: Flaw::NotARecord | Flaw::ExtraText | Flaw::Unfinished, .. } => Some(Remedy::Lenient),
            _ => None,
        }
    }

    /// This error, as one in the thread file `name`.
    pub(crate) fn in_thread(self, name: &str) -> Self {
        match self {
            Self::Interrupted => self,
            _ => Self::Thread { name: name.to_owned(), error: Box::new(self) },
        }
    }
}

/// Our errors travel inside `io::Error` through decompressors, and come out as they went in.
impl From<io::Error> for TraceError {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::Io)
    }
}

impl From<rustix::io::Errno> for TraceError {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Io(errno.into())
    }
}

/// What is wrong with one record or line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Flaw {
    /// A raw record that is neither a store nor a load.
    #[error("kind {0} is neither 1 (store) nor 2 (load)")]
    Kind(u8),
    /// A raw record of an impossible width.
    #[error("width {0} is not 1, 2, 4 or 8")]
    Width(u8),
    /// The trace ends inside the record.
    #[error("the last record is cut off")]
    CutOff,
    /// The access does not fit the address space.
    #[error("an access of {size} bytes at {address:#x} runs past the end of the address space (2^64)")]
    PastTheEnd {
        /// Its first byte.
        address: u64,
        /// Its length.
        size: u64,
    },
    /// The access is longer than [`MAX_ACCESS_SIZE`].
    #[error("size {0} is over the limit of {MAX_ACCESS_SIZE} bytes an access")]
    TooLarge(u64),
    /// The line is longer than [`MAX_LINE`].
    #[error("the line is longer than the limit of {MAX_LINE} bytes")]
    TooLong,
    /// A field is missing or malformed.
    #[error("expected {0}")]
    Expected(&'static str),
    /// An address has hexadecimal digits in a trace that is read as decimal.
    #[error("expected a decimal address of at most 64 bits")]
    NotDecimal,
    /// A line that only strict reading refuses, since it is no record at all.
    #[error("it is not a record")]
    NotARecord,
    /// Text after a record, which only strict reading refuses.
    #[error("there is text after the last field")]
    ExtraText,
    /// A last line that stops short, which only strict reading refuses.
    #[error("the last line is unfinished")]
    Unfinished,
    /// Something else, in words.
    #[error("{0}")]
    Other(&'static str),
}

/// The start of `line`, fit for a message.
pub(crate) fn excerpt(line: &[u8]) -> String {
    const SHOWN: usize = 80;
    let start = line.get(..SHOWN).unwrap_or(line);
    format!("{}{}", start.escape_ascii(), if line.len() > SHOWN { "…" } else { "" })
}
