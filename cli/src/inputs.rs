//! The guard that keeps an output from replacing an input.
//!
//! No command lists its inputs, so none can forget one. Every file that the command line names counts: any path
//! argument, the files in a trace's folder, standard input, and a command's program and arguments. An output may be
//! one of these files only by being that argument itself. [`Draft`](crate::output::Draft) asks before it writes.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use clap::ArgMatches;
use faultline_host::FileIdentity;

use crate::output::Usage;

static NAMED: OnceLock<Vec<NamedFile>> = OnceLock::new();

struct NamedFile {
    path: PathBuf,
    identity: FileIdentity,
    /// Whether `path` is the value of an argument that could be an output.
    may_be_output: bool,
}

/// Notes the files that exist among the arguments. It refuses a page that would replace something else.
pub(crate) fn note(arguments: &ArgMatches) -> Result<(), Usage> {
    let standard_input = FileIdentity::of_open(io::stdin());
    let mut named = Vec::from_iter(standard_input.map(|identity| NamedFile {
        path: "standard input".into(),
        identity,
        may_be_output: false,
    }));
    for level in std::iter::successors(Some(arguments), |level| Some(level.subcommand()?.1)) {
        for id in level.ids() {
            let (paths, may_be_output) = paths(level, id.as_str());
            if id == "html" {
                paths.iter().try_for_each(|path| check_is_page(path))?;
            }
            let exists = |path| Some(NamedFile { identity: FileIdentity::of_path(&path)?, path, may_be_output });
            named.extend(paths.into_iter().filter(|path| path != Path::new("-")).filter_map(exists));
        }
    }
    NAMED.get_or_init(|| named);
    Ok(())
}

/// Refuses to write `output` if that is an input, other than `expendable`. `-` is standard output.
pub(crate) fn protect_from(output: &Path, expendable: Option<&Path>) -> Result<(), Usage> {
    let is_standard = output == Path::new("-");
    let written = if is_standard { FileIdentity::of_open(io::stdout()) } else { FileIdentity::of_path(output) };
    let mut same: Vec<&NamedFile> =
        NAMED.get().into_iter().flatten().filter(|file| Some(file.identity) == written).collect();
    for excused in [Some(output), expendable].into_iter().flatten() {
        if let Some(index) = same.iter().position(|file| file.may_be_output && file.path == excused) {
            same.remove(index);
        }
    }
    let Some(input) = same.first() else { return Ok(()) };
    let name = if is_standard { Path::new("standard output") } else { output }.display();
    let other_name = if input.path == output { String::new() } else { format!(" ({})", input.path.display()) };
    Err(Usage(format!("{name} is the input{other_name} or another output of this command; name another file to write")))
}

/// The paths behind one argument, and whether it could be an output.
fn paths(arguments: &ArgMatches, id: &str) -> (Vec<PathBuf>, bool) {
    let values = || arguments.get_raw(id).into_iter().flatten();
    match id {
        "command" => (program(values().next()).into_iter().chain(values().flat_map(in_word)).collect(), false),
        "pid" => (values().map(|pid| Path::new("/proc").join(pid).join("exe")).collect(), false),
        "trace" | "traces" => (values().flat_map(|trace| with_contents(trace.into(), 3)).collect(), false),
        _ if arguments.try_get_many::<PathBuf>(id).is_ok() => (values().map(PathBuf::from).collect(), true),
        _ => (Vec::new(), false),
    }
}

/// The file that a command's first word stands for, if `PATH` is searched for it.
fn program(word: Option<&OsStr>) -> Option<PathBuf> {
    let (word, folders): (_, OsString) = (word?, std::env::var_os("PATH")?);
    std::env::split_paths(&folders).map(|folder| folder.join(word)).find(|path| path.is_file())
}

/// A command's word as a path, and what follows the `=` in one like `--input=FILE`.
fn in_word(word: &OsStr) -> impl Iterator<Item = PathBuf> {
    let value = word.as_bytes().splitn(2, |&byte| byte == b'=').nth(1).map(OsStr::from_bytes);
    std::iter::once(word).chain(value).map(PathBuf::from)
}

/// `path`, or what is in that folder down to `depth`, as far as a trace's thread files can lie.
fn with_contents(path: PathBuf, depth: u32) -> Vec<PathBuf> {
    match path.read_dir().ok().filter(|_| depth > 0) {
        Some(entries) => entries.flatten().flat_map(|entry| with_contents(entry.path(), depth - 1)).collect(),
        None => vec![path],
    }
}

/// `--html *.bin` takes the first trace for the page, and nothing else tells that it was meant as an input.
fn check_is_page(path: &Path) -> Result<(), Usage> {
    if path == Path::new("-") || !path.is_file() {
        return Ok(());
    }
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(64).read_to_end(&mut start));
    let text = start.trim_ascii_start().to_ascii_lowercase();
    if read.is_ok() && (start.is_empty() || text.starts_with(b"<!doctype html") || text.starts_with(b"<html")) {
        return Ok(());
    }
    Err(Usage(format!(
        "--html would replace {}, which is not a web page; name the page to write first",
        path.display()
    )))
}
