//! What `scripts/bench` compares a replay with. Each prints one JSON object.
//!
//!     peers scan TRACE         maps a file and adds up its words: the floor for one thread
//!     peers vm-memory TRACE    replays a raw trace on the `vm-memory` crate, as one region of 2^37 bytes

use std::error::Error;
use std::fs::File;

use faultline_mapping::{FileMap, Purpose};
use vm_memory::{Bytes, GuestAddress, GuestMemoryError, GuestMemoryMmap};

/// It holds a program that ran under Valgrind, and fits where the kernel does not refuse to overcommit.
const REGION_BYTES: usize = 1 << 37;

fn replay(mut trace: &[u8]) -> Result<u64, Box<dyn Error>> {
    let memory = GuestMemoryMmap::<()>::from_ranges(&[(GuestAddress(0), REGION_BYTES)])?;
    let (mut position, mut checksum) = (0, 0u64);
    while let Some((&[kind, width, address @ ..], rest)) = trace.split_first_chunk::<10>() {
        let address = GuestAddress(u64::from_le_bytes(address));
        position += 1;
        trace = rest;
        if kind == 1 {
            let value = trace.split_off(..usize::from(width)).ok_or("the last record is cut off")?;
            memory.write_slice(value, address)?;
        } else {
            checksum = checksum.wrapping_add(load(&memory, address, width)?.wrapping_mul(position));
        }
    }
    Ok(checksum)
}

fn load(memory: &GuestMemoryMmap, address: GuestAddress, width: u8) -> Result<u64, GuestMemoryError> {
    match width {
        1 => memory.read_obj::<u8>(address).map(u64::from),
        2 => memory.read_obj::<u16>(address).map(u64::from),
        4 => memory.read_obj::<u32>(address).map(u64::from),
        _ => memory.read_obj(address),
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [peer, path] = &arguments[..] else { return Err("usage: peers scan|vm-memory TRACE".into()) };
    let file = File::open(path)?;
    let map = FileMap::new(&file, 0, file.metadata()?.len() as usize, Purpose::Trace)?;
    if peer == "scan" {
        let sum = map.bytes().as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).fold(0, u64::wrapping_add);
        println!(r#"{{"sum":"{sum:016x}"}}"#);
    } else {
        println!(r#"{{"load_checksum":"{:016x}"}}"#, replay(map.bytes())?);
    }
    Ok(())
}
