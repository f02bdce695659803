//! What `scripts/bench` compares a replay with. Each prints one JSON object.
//!
//!     peers scan TRACE         maps a file and adds up its words: the floor for one thread
//!     peers vm-memory TRACE    replays a raw trace on the `vm-memory` crate, as one region of 2^37 bytes
//!     peers flat TRACE         replays it on one `mmap` of that size with huge pages, as most emulators would

use std::error::Error;
use std::fs::File;

use faultline_mapping::{Block, FileMap, Mapper, Purpose, Thp};
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

/// It holds a program that ran under Valgrind, and fits where the kernel does not refuse to overcommit.
const REGION_BYTES: usize = 1 << 37;

trait Peer {
    fn load(&self, address: u64, width: u8) -> Option<u64>;
    fn store(&mut self, address: u64, value: &[u8]) -> Option<()>;
}

impl Peer for GuestMemoryMmap {
    fn load(&self, address: u64, width: u8) -> Option<u64> {
        let address = GuestAddress(address);
        match width {
            1 => self.read_obj::<u8>(address).map(u64::from),
            2 => self.read_obj::<u16>(address).map(u64::from),
            4 => self.read_obj::<u32>(address).map(u64::from),
            _ => self.read_obj(address),
        }
        .ok()
    }

    fn store(&mut self, address: u64, value: &[u8]) -> Option<()> {
        self.write_slice(value, GuestAddress(address)).ok()
    }
}

/// Like faultline's own loops, a load takes a whole word and masks it, so that no branch depends on its width.
impl Peer for Block {
    fn load(&self, address: u64, width: u8) -> Option<u64> {
        Some(u64::from_le_bytes(*self.get(address as usize..)?.first_chunk()?) & (u64::MAX >> (64 - 8 * width)))
    }

    fn store(&mut self, address: u64, value: &[u8]) -> Option<()> {
        let place = self.get_mut(address as usize..)?.get_mut(..value.len())?;
        match <&mut [u8; 8]>::try_from(&mut *place) {
            Ok(word) => word.copy_from_slice(value),
            Err(_) => place.copy_from_slice(value),
        }
        Some(())
    }
}

/// `None` if the trace is cut off, or leaves the region.
fn replay(mut trace: &[u8], mut memory: impl Peer) -> Option<u64> {
    let (mut position, mut checksum) = (0, 0u64);
    while let Some((&[kind, width, address @ ..], rest)) = trace.split_first_chunk::<10>() {
        let address = u64::from_le_bytes(address);
        position += 1;
        trace = rest;
        if kind == 1 {
            memory.store(address, trace.split_off(..usize::from(width))?)?;
        } else {
            checksum = checksum.wrapping_add(memory.load(address, width)?.wrapping_mul(position));
        }
    }
    Some(checksum)
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [peer, path] = &arguments[..] else { return Err("usage: peers scan|vm-memory|flat TRACE".into()) };
    let file = File::open(path)?;
    let map = FileMap::new(&file, 0, file.metadata()?.len() as usize, Purpose::Trace)?;
    // SAFETY: the benchmark's traces do not change.
    let trace = unsafe { map.bytes() };
    if peer == "scan" {
        let sum = trace.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).fold(0, u64::wrapping_add);
        println!(r#"{{"sum":"{sum:016x}"}}"#);
        return Ok(());
    }
    let checksum = match peer.as_str() {
        "flat" => replay(trace, Mapper::default().reserve(Purpose::Guest, REGION_BYTES, Thp::Madvise)?),
        _ => replay(trace, GuestMemoryMmap::<()>::from_ranges(&[(GuestAddress(0), REGION_BYTES)])?),
    };
    println!(r#"{{"load_checksum":"{:016x}"}}"#, checksum.ok_or("the trace is cut off, or leaves the region")?);
    Ok(())
}
