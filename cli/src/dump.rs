//! Prints a range of guest memory: as a hex dump, as JSON or as it is.

use std::fmt::Write;

use anyhow::Result;
use faultline_job::outcome::Hex;
use serde_json::json;

use crate::output::{self, Usage};
use crate::values;

/// The most that is fetched at once, and so the most that one JSON object can hold.
const CHUNK: u64 = 1 << 20;
const ROW: usize = 16;

#[derive(clap::Args)]
pub(crate) struct DumpArgs {
    /// The first byte: hexadecimal after 0x, else decimal
    #[arg(value_parser = values::address)]
    address: u64,
    /// How many bytes
    #[arg(value_parser = values::size, default_value = "64")]
    length: u64,
    /// Write the bytes as they are, for a file or a pipe
    #[arg(long, conflicts_with = "json")]
    raw: bool,
    /// Print one JSON object, with up to 1 MiB as hex digits
    #[arg(long)]
    json: bool,
}

impl DumpArgs {
    /// Prints the range, which `fetch` gives a piece at a time.
    pub(crate) fn print(&self, mut fetch: impl FnMut(u64, &mut [u8]) -> Result<()>) -> Result<()> {
        let Self { address, length, .. } = *self;
        anyhow::ensure!(
            address.checked_add(length.saturating_sub(1)).is_some(),
            "{length} bytes at {address:#x} run past the end of the address space"
        );
        if self.json && length > CHUNK {
            return Err(Usage("--json takes up to 1 MiB; use --raw for more".to_owned()).into());
        }
        for done in (0..length.max(1)).step_by(CHUNK as usize) {
            let mut bytes = vec![0; CHUNK.min(length - done) as usize];
            fetch(address + done, &mut bytes)?;
            if self.json {
                output::print_json(&json!({ "address": Hex(address), "length": length, "hex": hex(&bytes, "") }))?;
            } else if self.raw {
                output::print(bytes)?;
            } else {
                output::print(rows(address + done, &bytes))?;
            }
        }
        Ok(())
    }
}

fn hex(bytes: &[u8], separator: &str) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}{separator}");
        text
    })
}

fn rows(address: u64, bytes: &[u8]) -> String {
    let row = |(index, row): (usize, &[u8])| {
        let text: String =
            row.iter().map(|&byte| if (b' '..=b'~').contains(&byte) { byte.into() } else { '.' }).collect();
        format!("{:016x}  {:<width$} |{text}|\n", address + (index * ROW) as u64, hex(row, " "), width = 3 * ROW)
    };
    bytes.chunks(ROW).enumerate().map(row).collect()
}
