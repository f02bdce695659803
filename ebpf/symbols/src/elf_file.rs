//! An ELF file of any architecture that is named by its path, for the code and data of a trace.

use std::cmp::Reverse;
use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use faultline_account::Frame;
use object::{Architecture, Object, ObjectSection, ObjectSegment, ObjectSymbol, SectionFlags, SymbolKind, elf};

use crate::binary::is_runtime;
use crate::debug_files::Origin;
use crate::demangle::demangle;
use crate::image::{Elf, Image};
use crate::symbols::{Symbol, Symbols};

/// What a [`Part`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartKind {
    /// A section of instructions.
    Code,
    /// Any other section.
    Data,
    /// A symbol in one of those.
    Variable,
}

/// Some of a loaded file's addresses, of which there is at least one.
#[derive(Clone, Debug)]
pub struct Part {
    /// As the file counts them.
    pub range: Range<u64>,
    /// Demangled.
    pub name: String,
    /// What it is.
    pub kind: PartKind,
}

/// A linked program or library. Its symbols are read when they are first asked for.
pub struct ElfFile {
    image: Image,
    origin: Origin,
    name: String,
    symbols: OnceLock<Symbols>,
    /// The labels of assembly code, which have no size, in order.
    labels: OnceLock<Vec<Part>>,
}

impl ElfFile {
    /// `None` unless `path` is an ELF file that can be read.
    pub fn open(path: &Path) -> Option<Self> {
        let image = Image::open(path, |_| true).filter(|image| image.parse(|_| Some(())).is_some())?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let origin = Origin { path: path.to_owned(), root: None };
        Some(Self { image, origin, name, symbols: OnceLock::new(), labels: OnceLock::new() })
    }

    /// What tells this build from another: its build id, or else the CRC-32 of the file.
    pub fn identity(&self) -> Option<Vec<u8>> {
        self.image.build_id().or_else(|| Some(self.image.crc()?.to_le_bytes().into()))
    }

    /// Whether it may be loaded at any address.
    pub fn is_position_independent(&self) -> bool {
        self.image.parse(|elf| Some(elf.kind() == object::ObjectKind::Dynamic)) == Some(true)
    }

    /// From the first byte that is loaded to the last.
    pub fn addresses(&self) -> Range<u64> {
        let span = |elf: &Elf<'_>| {
            let ranges =
                elf.segments().map(|segment| segment.address()..segment.address().saturating_add(segment.size()));
            ranges.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end))
        };
        self.image.parse(span).unwrap_or_default()
    }

    /// The file's own address for an executable mapping that starts at `offset`, which may be before its segment.
    pub fn code_address(&self, offset: u64) -> Option<u64> {
        let is_code = |flags| matches!(flags, object::SegmentFlags::Elf { p_flags } if p_flags & elf::PF_X != 0);
        self.image.parse(|elf| {
            let ends_later = |(start, length): (u64, u64)| start.saturating_add(length) > offset;
            let segment =
                elf.segments().find(|segment| is_code(segment.flags()) && ends_later(segment.file_range()))?;
            Some(segment.address().wrapping_add(offset).wrapping_sub(segment.file_range().0))
        })
    }

    /// Its sections and its variables. A later one lies over an earlier one.
    pub fn parts(&self) -> Vec<Part> {
        let mut parts = self
            .image
            .parse(|elf| Some(elf.sections().filter_map(|at| section(&at)).collect::<Vec<_>>()))
            .unwrap_or_default();
        let mut variables = self.listed(PartKind::Data);
        // Of a variable's aliases, the plainest comes last.
        variables.sort_by_key(|part| {
            Reverse((part.range.end - part.range.start, part.name.starts_with('_'), part.name.len()))
        });
        parts.extend(variables);
        parts
    }

    /// The function at `address` and those that it was inlined into, innermost first. Empty if it has no name.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let symbols = self.symbols.get_or_init(|| Symbols::load(&self.image, &self.origin, !is_runtime(&self.name)));
        let mut found = symbols.find(address);
        if found.is_empty() {
            let labels = self.labels.get_or_init(|| self.listed(PartKind::Code));
            let label = labels[..labels.partition_point(|label| label.range.start <= address)].last();
            let label = label.filter(|label| label.range.contains(&address));
            found.extend(label.map(|label| Symbol { function: label.name.clone(), ..symbols.line(address) }));
        }
        let outermost = found.len().saturating_sub(1);
        let frame = |(depth, symbol): (usize, Symbol)| Frame {
            function: symbol.function,
            file: symbol.file,
            line: symbol.line,
            binary: self.name.clone(),
            inlined: depth < outermost,
            ..Frame::default()
        };
        found.into_iter().enumerate().map(frame).collect()
    }

    /// The symbols in sections of `kind`, in order. Without a table of its own, the file's debug file may have one.
    fn listed(&self, kind: PartKind) -> Vec<Part> {
        let is_stripped = self.image.parse(|elf| Some(elf.symbol_table().is_none())) == Some(true);
        let separate = is_stripped.then(|| self.origin.separate_file(&self.image)).flatten();
        let image = separate.as_ref().map_or(&self.image, |(image, _)| image);
        image.parse(|elf| Some(symbols_in(elf, kind))).unwrap_or_default()
    }
}

/// `None` unless it is loaded.
fn section<'a>(section: &impl ObjectSection<'a>) -> Option<Part> {
    let SectionFlags::Elf { sh_flags } = section.flags() else { return None };
    let has = |flag: u32| sh_flags & u64::from(flag) != 0;
    let range = section.address()..section.address().saturating_add(section.size());
    let kind = if has(elf::SHF_EXECINSTR) { PartKind::Code } else { PartKind::Data };
    let name = String::from_utf8_lossy(section.name_bytes().ok()?).into_owned();
    (has(elf::SHF_ALLOC) && !has(elf::SHF_TLS) && !range.is_empty()).then_some(Part { range, name, kind })
}

/// A symbol without a size reaches to the next one, as a label in assembly does.
fn symbols_in(elf: &Elf<'_>, kind: PartKind) -> Vec<Part> {
    let sections: Vec<_> = elf.sections().map(|at| (at.index(), section(&at))).collect();
    let is_thumb = kind == PartKind::Code && elf.architecture() == Architecture::Arm;
    let mut found = Vec::new();
    for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
        let within = sections.binary_search_by_key(&symbol.section_index().map(|index| index.0), |at| Some(at.0.0));
        let Some(section) = within.ok().and_then(|at| sections[at].1.as_ref()).filter(|at| at.kind == kind) else {
            continue;
        };
        let name = String::from_utf8_lossy(symbol.name_bytes().unwrap_or_default());
        let is_real = !matches!(symbol.kind(), SymbolKind::Section | SymbolKind::File | SymbolKind::Tls);
        // Assemblers' local labels, and their marks of code and data.
        if is_real && !name.is_empty() && !name.starts_with(".L") && !name.starts_with('$') {
            let name = demangle(name.split('@').next().unwrap_or_default());
            found.push((symbol.address() & !u64::from(is_thumb), symbol.size(), name, section.range.end));
        }
    }
    // Only the last at an address gets a range if it has no size.
    found.sort_by_key(|(start, size, name, _)| (*start, *size, !name.starts_with('_')));
    let (mut parts, mut covered) = (Vec::new(), 0);
    for (index, (start, size, name, section_end)) in found.iter().enumerate() {
        let next = found.get(index + 1).map_or(*section_end, |next| next.0.min(*section_end));
        let end = if *size > 0 { start.saturating_add(*size) } else { next };
        // A linker marks the borders of sections with symbols such as `__bss_start`.
        let is_label = *start >= covered && (kind == PartKind::Code || !name.starts_with('_'));
        if *start < end && (*size > 0 || is_label) {
            covered = covered.max(end);
            parts.push(Part { range: *start..end, name: name.clone(), kind: PartKind::Variable });
        }
    }
    parts
}
