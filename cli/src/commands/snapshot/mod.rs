//! `faultline snapshot`: looks inside a saved memory.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use faultline_account::text::{bytes, count, printable};
use faultline_job::outcome::Hex;
use faultline_memory::{Memory, Options, PAGE_SIZE, Rights, Snapshot};
use serde_json::json;

use crate::dump::DumpArgs;
use crate::options::open_named;
use crate::output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Look inside a snapshot that --save wrote
    #[command(subcommand, after_help = EXAMPLES)]
    Snapshot(Action),
}

const EXAMPLES: &str = "\
Examples:
  faultline replay boot.bin --save boot.snap
  faultline snapshot info boot.snap
  faultline snapshot read boot.snap 0x7fff0000 64
  faultline snapshot verify boot.snap";

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Print its version, size and addresses, without reading its pages
    Info(Subject),
    /// Print bytes of the memory in it
    Read {
        /// The snapshot
        file: PathBuf,
        #[command(flatten)]
        dump: DumpArgs,
    },
    /// Check every byte of it, and print the memory's digest
    Verify(Subject),
}

#[derive(clap::Args)]
pub(crate) struct Subject {
    /// The snapshot
    file: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Command {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let Self::Snapshot(action) = self;
        match action {
            Action::Info(subject) => info(&subject),
            Action::Read { file, dump } => read(&file, &dump),
            Action::Verify(subject) => verify(&subject),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

fn open(path: &Path) -> Result<(Snapshot, String)> {
    let named = open_named(path)?;
    Ok((Snapshot::open(named.file).context(named.name.clone())?, named.name))
}

fn info(subject: &Subject) -> Result<()> {
    let (snapshot, name) = open(&subject.file)?;
    let span = snapshot.span().context(name.clone())?;
    let (version, pages, file_bytes) = (snapshot.version(), snapshot.page_count(), snapshot.file_bytes());
    let memory_bytes = pages * PAGE_SIZE as u64;
    if subject.json {
        return output::print_json(&json!({
            "version": version,
            "pages": pages,
            "memory_bytes": memory_bytes,
            "file_bytes": file_bytes,
            "first_address": span.map(|span| Hex(span.0)),
            "last_address": span.map(|span| Hex(span.1)),
        }));
    }
    output::print(format!(
        "{}  snapshot, format version {version}\n\n  pages      {} ({})\n  file       {}\n  addresses  {}\n",
        printable(&name),
        count(pages),
        bytes(memory_bytes),
        bytes(file_bytes),
        span.map_or("none".to_owned(), |(first, last)| format!("{first:#x} to {last:#x}")),
    ))
}

fn read(path: &Path, dump: &DumpArgs) -> Result<()> {
    let (snapshot, name) = open(path)?;
    let mut memory = Memory::restore(Arc::new(snapshot), Options::default())?;
    // The snapshot's rights bind its guest, and not whoever looks inside it.
    memory.protect(.., Rights::ALL)?;
    dump.print(|address, buffer| {
        memory.read(address, buffer).and_then(|()| memory.check_snapshot()).context(name.clone())
    })
}

fn verify(subject: &Subject) -> Result<()> {
    let (snapshot, name) = open(&subject.file)?;
    let (pages, digest) = (snapshot.page_count(), Hex(snapshot.verify().context(name.clone())?));
    if subject.json {
        return output::print_json(&json!({ "pages": pages, "memory_digest": digest }));
    }
    output::print(format!("{}: all {} pages are sound; memory digest {digest}\n", printable(&name), count(pages)))
}
