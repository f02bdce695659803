//! Seeded workloads. The same [`Workload`] gives the same accesses on every machine.

mod shapes;

use std::io::{self, Write};

use crate::Access;

/// The bytes gathered for each write.
const WRITE_BYTES: usize = 256 << 10;
const PAGE: u64 = 4096;

/// The pattern of a workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shape {
    /// One store, then 2-byte fetches in a loop on an unwritten page.
    Fib,
    /// A RISC-V-like program: loops of 2-byte fetches, with stack and heap traffic.
    Exec,
    /// Uniform loads and stores over 64 islands spread across the address space.
    Scatter,
    /// One 8-byte store in each page, in order.
    Touch,
    /// Every width, unaligned, around page borders and both ends of the address space.
    Edges,
    /// 512 KiB values, each with a random 64-byte header and a zero stored in each of its other pages.
    KeyValue,
}

impl Shape {
    /// The bytes of data that the shape ranges over by default, if it has a size.
    fn default_size(self) -> Option<u64> {
        match self {
            Self::Fib | Self::Edges => None,
            Self::Exec => Some(56 << 20),
            Self::Scatter => Some(2 << 30),
            Self::Touch => Some(256 << 20),
            Self::KeyValue => Some(1 << 30),
        }
    }
}

/// A shape and its parameters. Start from [`Workload::new`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workload {
    /// The pattern.
    pub shape: Shape,
    /// The length. By default `Touch` and `KeyValue` make one pass, `Edges` has a million and the rest 20 million.
    pub accesses: Option<u64>,
    /// Chooses among workloads of the same shape.
    pub seed: u64,
    /// The bytes of the heap (`Exec`), the islands (`Scatter`), the pages (`Touch`) or the values (`KeyValue`).
    pub size: Option<u64>,
    /// For `Touch`: the distance in pages from one touched page to the next.
    pub stride: u64,
    /// For `Touch`: store zeros, and not words that are never zero.
    pub zeros: bool,
    /// For `Touch`: after the stores, load each word again.
    pub read_back: bool,
}

/// Parameters that do not fit the shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} {problem}", .fields.join(", "))]
pub struct BadWorkload {
    fields: &'static [&'static str],
    problem: &'static str,
}

impl BadWorkload {
    /// The names of the [`Workload`]'s fields at fault, and what is wrong with them.
    #[doc(hidden)]
    pub fn parts(&self) -> (&'static [&'static str], &'static str) {
        (self.fields, self.problem)
    }
}

/// How a workload is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Raw records.
    Raw,
    /// Lackey text, which has no values. `Fib`, `Exec` and `Scatter` store just those that a reader makes up, so
    /// they replay to the same checksum and digest in either encoding.
    Lackey,
}

impl Workload {
    /// `shape` with its defaults and seed 1.
    pub fn new(shape: Shape) -> Self {
        Self { shape, accesses: None, seed: 1, size: None, stride: 1, zeros: false, read_back: false }
    }

    /// The number of accesses, or why there can be no such workload.
    pub fn length(&self) -> Result<u64, BadWorkload> {
        let refuse = |fields, problem| Err(BadWorkload { fields, problem });
        if self.size.is_some() && self.shape.default_size().is_none() {
            return refuse(&["size"], "does not apply to this shape, which has only a number of accesses");
        }
        if self.shape != Shape::Touch && (self.stride != 1 || self.zeros || self.read_back) {
            return refuse(&["stride", "zeros", "read_back"], "apply to touch only");
        }
        if self.size.is_some_and(|size| !(1..=1 << 60).contains(&size)) {
            return refuse(&["size"], "must be from 1 byte to 1 EiB");
        }
        if self.stride == 0 || (self.pages() - 1).checked_mul(self.stride).is_none_or(|last| last >= 1 << 52) {
            return refuse(&["stride"], "must be at least 1, and small enough for the pages to fit in 2^64 bytes");
        }
        Ok(self.accesses.unwrap_or(match self.shape {
            Shape::Fib | Shape::Exec | Shape::Scatter => 20_000_000,
            Shape::Edges => 1_000_000,
            Shape::Touch => self.pages() << u32::from(self.read_back),
            Shape::KeyValue => self.pages().div_ceil(shapes::VALUE_PAGES) * shapes::STORES_PER_VALUE,
        }))
    }

    fn pages(&self) -> u64 {
        self.size.or(self.shape.default_size()).map_or(1, |size| size.div_ceil(PAGE))
    }

    /// Calls `visit` with each access.
    pub fn for_each(&self, mut visit: impl FnMut(Access)) -> Result<(), BadWorkload> {
        shapes::run(self, self.length()?, |access| {
            visit(access);
            true
        });
        Ok(())
    }

    /// The whole workload in memory.
    pub fn to_bytes(&self, encoding: Encoding) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.write(encoding, &mut bytes, &mut |_| {})?;
        Ok(bytes)
    }

    /// Writes the workload in large pieces, and after each tells `progress` how many accesses are out.
    pub fn write(&self, encoding: Encoding, out: &mut dyn Write, progress: &mut dyn FnMut(u64)) -> io::Result<()> {
        match encoding {
            Encoding::Raw => self.write_with(Access::encode, out, progress),
            Encoding::Lackey => self.write_with(encode_lackey, out, progress),
        }
    }

    fn write_with(
        &self,
        encode: impl Fn(&Access, &mut Vec<u8>),
        out: &mut dyn Write,
        progress: &mut dyn FnMut(u64),
    ) -> io::Result<()> {
        let length = self.length().map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
        let mut buffer = Vec::with_capacity(WRITE_BYTES + 64);
        let (mut done, mut written) = (0, Ok(()));
        shapes::run(self, length, |access| {
            encode(&access, &mut buffer);
            done += 1;
            if buffer.len() < WRITE_BYTES && done < length {
                return true;
            }
            written = out.write_all(&buffer);
            buffer.clear();
            progress(done);
            written.is_ok()
        });
        written
    }
}

/// Spells an access as Lackey does: ` L 0400d7d4,8`.
fn encode_lackey(access: &Access, out: &mut Vec<u8>) {
    out.extend_from_slice(if access.value.is_some() { b" S " } else { b" L " });
    let digits = (16 - access.address.leading_zeros() / 4).max(8);
    out.extend((0..digits).rev().map(|place| b"0123456789abcdef"[(access.address >> (4 * place) & 15) as usize]));
    out.extend_from_slice(&[b',', b'0' + access.width, b'\n']);
}
