//! A program or a library that a trace's code and data come from.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use faultline_account::Frame;
use faultline_symbols::{ElfFile, Part, PartKind};
use faultline_trace::Format;
use faultline_trace::packed::Note;
use rangemap::RangeMap;

use super::Label;
use crate::ObjectKind;
use crate::models::Loaded;

/// Where Valgrind loads a position-independent program on x86-64, up to its version 3.24.
const VALGRIND_BIAS: u64 = 0x10_8000;

/// A file that names a guest's code and data.
pub struct GuestElf {
    path: PathBuf,
    elf: Arc<ElfFile>,
    bias: Option<u64>,
}

impl GuestElf {
    /// `bias` is what was added to the file's own addresses when it was loaded.
    pub fn open(path: &Path, bias: Option<u64>) -> Result<Self, String> {
        path.metadata().map_err(|error| error.to_string())?;
        let elf = ElfFile::open(path).ok_or("it is no ELF file that can be read")?;
        if elf.addresses().is_empty() {
            return Err("it has nothing to load; name the linked program, not an object file".to_owned());
        }
        Ok(Self { path: path.to_owned(), elf: Arc::new(elf), bias })
    }
}

pub(super) struct Binary {
    path: PathBuf,
    name: String,
    /// What the trace knows the file by. A guest's has none.
    identity: Option<Vec<u8>>,
    /// The file, or why it gives no names.
    elf: Result<Arc<ElfFile>, &'static str>,
    parts: Vec<Part>,
    part_at: Arc<RangeMap<u64, u32>>,
}

impl Binary {
    pub(super) fn of_note(note: &Note) -> Self {
        let path = Path::new(OsStr::from_bytes(&note.name));
        let elf = match ElfFile::open(path) {
            _ if note.identity.is_empty() => Err("could not be read during the capture"),
            None => Err("cannot be read here"),
            Some(elf) if elf.identity().as_ref() != Some(&note.identity) => Err("has changed since the capture"),
            Some(elf) => Ok(Arc::new(elf)),
        };
        Self::new(path, Some(note.identity.clone()), elf)
    }

    /// With its bias.
    pub(super) fn of_guest(guest: &GuestElf, format: Format) -> (Self, u64) {
        let usual = if guest.elf.is_position_independent() && format.name() == "lackey" { VALGRIND_BIAS } else { 0 };
        (Self::new(&guest.path, None, Ok(guest.elf.clone())), guest.bias.unwrap_or(usual))
    }

    fn new(path: &Path, identity: Option<Vec<u8>>, elf: Result<Arc<ElfFile>, &'static str>) -> Self {
        let parts = elf.as_ref().map(|elf| elf.parts()).unwrap_or_default();
        let part_at = Arc::new(parts.iter().map(|part| part.range.clone()).zip(0..).collect());
        Self { path: path.to_owned(), name: file_name(path.as_os_str().as_bytes()), identity, elf, parts, part_at }
    }

    pub(super) fn is_of(&self, note: &Note) -> bool {
        self.path.as_os_str().as_bytes() == note.name && self.identity.as_ref() == Some(&note.identity)
    }

    /// What is added to its own addresses, where `note` maps its code.
    pub(super) fn bias(&self, note: &Note) -> Option<u64> {
        Some(note.range.start.wrapping_sub(self.elf.as_ref().ok()?.code_address(note.offset)?))
    }

    /// Where it lies with `bias`, if it has any names to give.
    pub(super) fn loaded(&self, number: u32, bias: u64) -> Option<(Range<u64>, Loaded)> {
        let own = self.elf.as_ref().ok()?.addresses();
        let range = own.start.wrapping_add(bias)..own.end.wrapping_add(bias);
        (!range.is_empty()).then(|| (range, Loaded { binary: number, bias, parts: self.part_at.clone() }))
    }

    /// The function at `address` and those that it was inlined into, innermost first. There is at least one.
    pub(super) fn frames(&self, address: u64) -> Vec<Frame> {
        let mut frames = self.elf.as_ref().map(|elf| elf.frames(address)).unwrap_or_default();
        if frames.is_empty() {
            frames.push(Frame { function: format!("[{}]", self.name), binary: self.name.clone(), ..Frame::default() });
        }
        frames
    }

    pub(super) fn part(&self, number: u32) -> (Label, u64) {
        let Part { range, name, kind } = &self.parts[number as usize];
        let (name, kind) = match kind {
            PartKind::Variable => (name.clone(), ObjectKind::Static),
            PartKind::Data => (format!("{name} of {}", self.name), ObjectKind::Section),
            PartKind::Code => (format!("{name} of {}", self.name), ObjectKind::Code),
        };
        (Label { name, kind, allocated_at: None }, range.end - range.start)
    }

    pub(super) fn remark(&self, has_run: bool, fetches: u64) -> Option<String> {
        let path = self.path.display();
        match (&self.elf, &self.identity) {
            (Err(why), _) => has_run.then(|| format!("{path} {why}, so it gives no names")),
            (Ok(_), None) if fetches == 0 => Some(format!("the trace marks no fetches, so {path} names only data")),
            (Ok(elf), None) if !has_run => {
                let cause =
                    if elf.is_position_independent() { "was loaded at another address" } else { "is another program" };
                Some(format!("no fetch of the trace lies in {path}; perhaps it {cause}"))
            }
            _ => None,
        }
    }
}

/// The last part of `path`.
pub(super) fn file_name(path: &[u8]) -> String {
    String::from_utf8_lossy(path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)).into_owned()
}
