//! `faultline memory`: the daemon's named memories.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use faultline_account::text::{bytes, count, known, printable};
use faultline_job::Spec;
use faultline_memory::PAGE_SIZE;
use faultline_report::Table;
use faultline_server::api::{MAX_BODY_BYTES, MemoryList, check_memory_name};
use faultline_server::{Client, MemoryInfo, MemoryName};
use serde::Serialize;

use super::SocketArgs;
use crate::dump::DumpArgs;
use crate::options::open_named;
use crate::output::{self, Draft, Usage};
use crate::values;

pub(super) const EXAMPLES: &str = "\
Examples:
  faultline replay --memory guest boot.bin        keep the memory
  faultline memory write guest 0x1000 'de ad be ef'
  faultline memory checkpoint guest
  faultline replay --memory guest work.bin        continue in it
  faultline memory read guest 0x1000 64
  faultline memory reset guest                    undo that job
  faultline memory save guest guest.snap
  faultline memory drop guest";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    socket: SocketArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List them, with their sizes
    List(Format),
    /// Print bytes of one
    Read {
        #[command(flatten)]
        memory: Which,
        #[command(flatten)]
        dump: DumpArgs,
    },
    /// Write bytes to one, and make it if there is none
    Write {
        #[command(flatten)]
        memory: Which,
        /// The first byte: hexadecimal after 0x, else decimal
        #[arg(value_parser = values::address)]
        address: u64,
        /// The bytes in the order of their addresses, two hex digits each
        #[arg(value_parser = hex_bytes, required_unless_present = "file", conflicts_with = "file")]
        hex: Option<Box<[u8]>>,
        /// Take the bytes from a file, or with - from standard input
        #[arg(long)]
        file: Option<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
    /// Print the digest of one, as replay --digest would
    Digest {
        #[command(flatten)]
        memory: Which,
        #[command(flatten)]
        format: Format,
    },
    /// Make the present bytes of one those that reset returns to
    Checkpoint {
        #[command(flatten)]
        memory: Which,
        #[command(flatten)]
        format: Format,
    },
    /// Undo all that was written to one since its checkpoint
    Reset {
        #[command(flatten)]
        memory: Which,
        #[command(flatten)]
        format: Format,
    },
    /// Free one
    Drop {
        #[command(flatten)]
        memory: Which,
        #[command(flatten)]
        format: Format,
    },
    /// Write one as a snapshot
    Save {
        #[command(flatten)]
        memory: Which,
        /// The snapshot. It is replaced whole, or not at all
        file: PathBuf,
        #[command(flatten)]
        format: Format,
    },
    /// Make one from a snapshot, which is used in place and never written
    Load {
        #[command(flatten)]
        memory: Which,
        /// The snapshot
        file: PathBuf,
        /// Fail when its pages, tables and compressed pages need more
        #[arg(long, value_name = "SIZE", value_parser = values::size)]
        max_memory: Option<u64>,
        /// Keep at most this much uncompressed, and compress the coldest pages beyond it
        #[arg(long, value_name = "SIZE", value_parser = values::size)]
        resident: Option<u64>,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Args)]
struct Which {
    /// The memory's name
    #[arg(value_parser = |name: &str| check_memory_name(name).map(|()| name.to_owned()))]
    name: String,
    /// Its owner, for root and the daemon's own user [default: you]
    #[arg(long)]
    uid: Option<u32>,
}

impl Which {
    fn named(self) -> MemoryName {
        MemoryName { name: self.name, uid: self.uid }
    }
}

#[derive(clap::Args)]
struct Format {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Format {
    fn print(&self, value: &impl Serialize, text: String) -> Result<()> {
        if self.json { output::print_json(value) } else { output::print(text + "\n") }
    }
}

impl Args {
    pub(super) fn run(self) -> Result<()> {
        let client = self.socket.client()?;
        match self.action {
            Action::List(format) => {
                let list = MemoryList { memories: client.memories()? };
                format.print(&list, table(&list.memories))
            }
            Action::Read { memory, dump } => {
                let memory = memory.named();
                dump.print(|address, buffer| {
                    Ok(client.read_memory(&memory, address, buffer.len())?.as_slice().read_exact(buffer)?)
                })
            }
            Action::Write { memory, address, hex, file, format } => {
                let source: Box<dyn Read> = match file {
                    Some(path) if path == Path::new("-") => Box::new(io::stdin()),
                    Some(path) => Box::new(open_named(&path)?.file),
                    None => Box::new(io::Cursor::new(hex.unwrap_or_default())),
                };
                let (written, info) = write(&client, &memory.named(), address, source)?;
                format.print(&info, format!("wrote {} to {} at {address:#x}", bytes(written), info.name))
            }
            Action::Digest { memory, format } => {
                let digest = client.digest_memory(&memory.named())?;
                format.print(&digest, digest.memory_digest.to_string())
            }
            Action::Checkpoint { memory, format } => {
                let info = client.checkpoint_memory(&memory.named())?;
                format.print(
                    &info,
                    format!("{0} has a checkpoint; return to it with: faultline memory reset {0}", info.name),
                )
            }
            Action::Reset { memory, format } => {
                let info = client.reset_memory(&memory.named())?;
                format.print(&info, format!("{} is back at its checkpoint", info.name))
            }
            Action::Drop { memory, format } => {
                let info = client.drop_memory(&memory.named())?;
                format.print(&info, format!("dropped {}", info.name))
            }
            Action::Save { memory, file, format } => {
                anyhow::ensure!(file != Path::new("-"), Usage("a snapshot is saved to a file, not to -".to_owned()));
                let (draft, name) = (Draft::create(&file)?, file.display().to_string());
                let saved = client.save_memory(&memory.named(), name.clone(), File::try_clone(draft.file())?)?;
                draft.commit()?;
                format.print(&saved, format!("saved {} pages to {}", count(saved.saved_pages), printable(&name)))
            }
            Action::Load { memory, file, max_memory, resident, format } => {
                let spec = Spec { max_memory, resident, ..Spec::default() };
                let info = client.load_memory(&memory.named(), open_named(&file)?, spec)?;
                format.print(&info, format!("loaded {} as {}", bytes(info.tiers.touched_bytes), info.name))
            }
        }
    }
}

/// Writes all of `source`, as much at a time as a request can hold.
fn write(client: &Client, memory: &MemoryName, address: u64, mut source: impl Read) -> Result<(u64, MemoryInfo)> {
    let (mut written, mut info) = (0, None);
    loop {
        let mut piece = Vec::new();
        source
            .by_ref()
            .take(MAX_BODY_BYTES as u64)
            .read_to_end(&mut piece)
            .context("cannot read the bytes to write")?;
        if let Some(info) = info.filter(|_| piece.is_empty()) {
            return Ok((written, info));
        }
        let at = address.checked_add(written).context("the bytes run past the end of the address space");
        info = Some(match at.and_then(|at| Ok(client.write_memory(memory, at, &piece)?)) {
            Err(error) if written > 0 => {
                return Err(error.context(format!("only the first {} were written", bytes(written))));
            }
            result => result?,
        });
        written += piece.len() as u64;
    }
}

fn hex_bytes(text: &str) -> Result<Box<[u8]>, &'static str> {
    let digits = text.chars().filter(|digit| !digit.is_whitespace() && *digit != '_').map(|digit| digit.to_digit(16));
    let digits: Option<Vec<u32>> = digits.collect();
    let digits = digits.filter(|digits| !digits.is_empty() && digits.len().is_multiple_of(2));
    let digits = digits.ok_or("write bytes as pairs of hex digits without 0x, lowest address first: deadbeef")?;
    Ok(digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect())
}

fn table(memories: &[MemoryInfo]) -> String {
    if memories.is_empty() {
        return "no named memories".to_owned();
    }
    let row = |memory: &MemoryInfo| {
        let state = match memory.jobs.first() {
            Some(job) => format!("in use by job {job}"),
            None if memory.partial => "idle; a job or a write stopped part of the way".to_owned(),
            None => "idle".to_owned(),
        };
        let [touched, resident] = [memory.tiers.touched_bytes, memory.tiers.resident.bytes].map(bytes);
        let dirty = known(memory.dirty_pages, |pages| bytes(pages.saturating_mul(PAGE_SIZE as u64)));
        vec![memory.name.clone(), memory.uid.to_string(), touched, resident, dirty, state]
    };
    let header = ["NAME", "UID", "TOUCHED", "RESIDENT", "DIRTY", "STATE"];
    Table::new(&header, 1, 1, memories.iter().map(row)).to_string().trim_end().to_owned()
}
