//! Where results, remarks and errors go: results to standard output or, atomically, to a file; the rest to
//! standard error.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use faultline_account::text::printable;
use faultline_host::private::{self, AtomicWriteFile};
use serde::Serialize;

/// The version of every `--json` object.
const SCHEMA: u32 = 1;

/// A mistake in the arguments that the parser could not see. It ends the program with status 2.
#[derive(Debug)]
pub(crate) struct Usage(pub(crate) String);

impl Display for Usage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// The reader of standard output went away, as `head` does. That is no failure.
#[derive(Debug)]
struct ReaderGone;

impl Display for ReaderGone {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("standard output was closed")
    }
}

impl std::error::Error for ReaderGone {}

/// Prints `error` with its causes and gives the exit status for it.
pub(crate) fn report_error(error: &anyhow::Error) -> ExitCode {
    if error.is::<ReaderGone>() {
        return ExitCode::SUCCESS;
    }
    remark(format_args!("{error:#}"));
    ExitCode::from(if error.is::<Usage>() || error.is::<faultline_compare::Mistake>() { 2 } else { 1 })
}

/// Prints a remark on standard error, with control characters made visible.
pub(crate) fn remark(text: impl Display) {
    let lines: Vec<String> = text.to_string().lines().map(printable).collect();
    // Nowhere is left to report a failure to.
    let _ = writeln!(io::stderr(), "faultline: {}", lines.join("\n  "));
}

/// Writes to standard output. A closed pipe becomes an error that ends the program quietly.
pub(crate) fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    printed(stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()))
}

/// Prints the help, the version or the mistake that the parser of arguments found, and gives the exit status for it.
pub(crate) fn print_clap(message: &clap::Error) -> Result<ExitCode> {
    let written = message.print();
    if message.use_stderr() {
        return Ok(ExitCode::from(2));
    }
    printed(written).map(|()| ExitCode::SUCCESS)
}

fn printed(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ReaderGone.into()),
        result => result.context("cannot write to standard output"),
    }
}

/// `value`, which serializes as an object, on one line with the `schema` key in front.
pub(crate) fn json_line(value: &impl Serialize) -> Result<String> {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        schema: u32,
        #[serde(flatten)]
        value: &'a T,
    }
    Ok(serde_json::to_string(&Versioned { schema: SCHEMA, value })? + "\n")
}

/// Prints [`json_line`].
pub(crate) fn print_json(value: &impl Serialize) -> Result<()> {
    print(json_line(value)?)
}

/// The columns that text may fill: the terminal's, up to what is easy to read.
pub(crate) fn width() -> usize {
    const WIDEST: usize = 100;
    let named = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let found = rustix::termios::tcgetwinsize(io::stdout()).ok().map(|size| usize::from(size.ws_col));
    found.into_iter().chain(named).find(|&columns| columns > 0).map_or(WIDEST, |columns| columns.min(WIDEST))
}

/// Whether standard output may be coloured.
pub(crate) fn colour() -> bool {
    io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// A file being written. It takes its name, whole and durable, at [`Draft::commit`], or never.
///
/// It is [private] unless it is made as public. `-`, a device or a named pipe is written in place, since it cannot be replaced.
pub(crate) struct Draft {
    path: PathBuf,
    target: Target,
}

enum Target {
    Replace(AtomicWriteFile),
    InPlace(File),
}

impl Draft {
    /// Starts to write `path`, unless that is an input.
    pub(crate) fn create(path: &Path) -> Result<Self> {
        Self::create_over(path, None)
    }

    /// The same, but the new file may replace the input `earlier`, of which it is a later state.
    pub(crate) fn create_over(path: &Path, earlier: Option<&Path>) -> Result<Self> {
        let draft = Self::open(path, earlier, private::draft)?;
        if let Target::InPlace(file) = &draft.target {
            private::restrict(file).with_context(|| format!("cannot make {} private", path.display()))?;
        }
        Ok(draft)
    }

    /// Starts a file that holds nothing of the user's programs. It gets the usual mode, or that of the file it replaces.
    pub(crate) fn create_public(path: &Path) -> Result<Self> {
        Self::open(path, None, |path| AtomicWriteFile::open(path))
    }

    fn open(path: &Path, earlier: Option<&Path>, start: fn(&Path) -> io::Result<AtomicWriteFile>) -> Result<Self> {
        crate::inputs::protect_from(path, earlier)?;
        let target = if path == Path::new("-") {
            std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned().map(|stdout| Target::InPlace(stdout.into()))
        } else if path.metadata().is_ok_and(|found| !found.is_file()) {
            File::options().write(true).open(path).map(Target::InPlace)
        } else {
            start(&private::behind_links(path)).map(Target::Replace)
        };
        Ok(Self { path: path.to_owned(), target: target.with_context(|| format!("cannot create {}", path.display()))? })
    }

    pub(crate) fn file(&self) -> &File {
        match &self.target {
            Target::Replace(draft) => draft.as_file(),
            Target::InPlace(file) => file,
        }
    }

    /// Has `fill` write it, and commits it. If `fill` fails, what was there stays.
    pub(crate) fn write<T>(self, fill: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
        let mut writer = Noting { inner: BufWriter::with_capacity(1 << 20, self.file()), failure: None };
        let filled = fill(&mut writer).and_then(|value| Ok(writer.flush().map(|()| value)?));
        let failure = writer.failure;
        drop(writer);
        match (filled, failure) {
            (Ok(value), _) => self.commit().map(|()| value),
            (Err(_), Some(io::ErrorKind::BrokenPipe)) if self.path == Path::new("-") => Err(ReaderGone.into()),
            (Err(error), Some(_)) => Err(error.context(format!("cannot write {}", self.path.display()))),
            (Err(error), None) => Err(error),
        }
    }

    pub(crate) fn commit(self) -> Result<()> {
        match self.target {
            Target::Replace(draft) => draft.commit().with_context(|| format!("cannot write {}", self.path.display())),
            Target::InPlace(_) => Ok(()),
        }
    }
}

/// Writes `path` through a [`Draft`]: if `fill` fails, what was there stays.
pub(crate) fn write_file<T>(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
    Draft::create(path)?.write(fill)
}

/// Remembers that writing failed, so that only such errors are blamed on the output file.
struct Noting<W> {
    inner: W,
    failure: Option<io::ErrorKind>,
}

impl<W: Write> Write for Noting<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).inspect_err(|error| self.failure = Some(error.kind()))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush().inspect_err(|error| self.failure = Some(error.kind()))
    }
}
