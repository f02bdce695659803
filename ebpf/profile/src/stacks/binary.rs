//! A program or library whose code is mapped: what unwinding needs at once, and its symbols when first asked.

use std::fs::File;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use memmap2::Mmap;
use object::{Object, ObjectSection, ObjectSegment};

use super::symbols::Symbols;

/// An instruction, named so that it means the same in every process.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) binary: Arc<Binary>,
    /// As the binary's symbols count addresses; 0 if it could not be read.
    pub(super) address: u64,
}

impl PartialEq for Place {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.binary, &other.binary) && self.address == other.address
    }
}

impl Eq for Place {}

impl Hash for Place {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (Arc::as_ptr(&self.binary), self.address).hash(state);
    }
}

/// An open and mapped ELF file.
pub(super) struct Image {
    pub(super) file: File,
    bytes: Arc<Mmap>,
}

impl Image {
    /// `None` unless `path` is a readable ELF file.
    pub(super) fn open(path: &Path) -> Option<Self> {
        // The path comes from the observed program, and may by now be a pipe or a device.
        path.metadata().ok().filter(|found| found.is_file())?;
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
        // SAFETY: the mapping is only read. Linkers and package managers replace a binary rather than rewrite it, and
        // the kernel forbids writing to a running program; every debugger rests on the same.
        let bytes = Arc::new(unsafe { Mmap::map(&file) }.ok()?);
        let image = Self { file, bytes };
        image.parse().is_some().then_some(image)
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn parse(&self) -> Option<object::File<'_>> {
        object::File::parse(self.bytes()).ok()
    }
}

/// A section's bytes, for the unwinder to keep.
#[derive(Clone)]
pub(super) struct Section(Arc<Mmap>, Range<usize>);

impl Deref for Section {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.get(self.1.clone()).unwrap_or_default()
    }
}

struct Segment {
    file_range: Range<u64>,
    address: u64,
}

pub(super) struct Binary {
    path: PathBuf,
    is_this_program: bool,
    /// `None` for generated code, the vDSO and files that could not be read.
    image: Option<Image>,
    code: Vec<Segment>,
    unwind_tables: framehop::ExplicitModuleSectionInfo<Section>,
    symbols: OnceLock<Symbols>,
}

impl Binary {
    pub(super) fn new(path: &Path, image: Option<Image>) -> Self {
        let mut code = Vec::new();
        let mut unwind_tables = framehop::ExplicitModuleSectionInfo {
            base_svma: 0,
            text_svma: None,
            text: None,
            stubs_svma: None,
            stub_helper_svma: None,
            got_svma: None,
            unwind_info: None,
            eh_frame_svma: None,
            eh_frame: None,
            eh_frame_hdr_svma: None,
            eh_frame_hdr: None,
            debug_frame: None,
            text_segment_svma: None,
            text_segment: None,
        };
        if let Some(image) = &image
            && let Some(elf) = image.parse()
        {
            for segment in elf.segments() {
                let (offset, length) = segment.file_range();
                if matches!(segment.flags(), object::SegmentFlags::Elf { p_flags } if p_flags & object::elf::PF_X != 0)
                {
                    code.push(Segment {
                        file_range: offset..offset.saturating_add(length),
                        address: segment.address(),
                    });
                }
            }
            let range = |name| elf.section_by_name(name).map(|at| at.address()..at.address().saturating_add(at.size()));
            let data = |name| {
                let stored = elf.section_by_name(name)?.compressed_file_range().ok()?;
                let range = stored.offset as usize..stored.offset.checked_add(stored.compressed_size)? as usize;
                (stored.format == object::CompressionFormat::None).then(|| Section(image.bytes.clone(), range))
            };
            unwind_tables.text_svma = range(".text");
            unwind_tables.got_svma = range(".got");
            unwind_tables.eh_frame_svma = range(".eh_frame");
            unwind_tables.eh_frame = data(".eh_frame");
            unwind_tables.eh_frame_hdr_svma = range(".eh_frame_hdr");
            unwind_tables.eh_frame_hdr = data(".eh_frame_hdr");
            unwind_tables.debug_frame = data(".debug_frame");
        }
        let is_this_program = std::env::current_exe().is_ok_and(|program| program == path);
        Self { path: path.to_owned(), is_this_program, image, code, unwind_tables, symbols: OnceLock::new() }
    }

    /// The file's name without its folder, or what the kernel calls the mapping.
    pub(super) fn name(&self) -> String {
        match self.path.file_name().map(|name| name.to_string_lossy()) {
            Some(name) if self.path != Path::new("//anon") => name.trim_end_matches(" (deleted)").to_owned(),
            _ => "[generated code]".to_owned(),
        }
    }

    pub(super) fn is_readable(&self) -> bool {
        self.image.is_some()
    }

    pub(super) fn is_file(&self) -> bool {
        !self.name().starts_with('[')
    }

    pub(super) fn is_this_program(&self) -> bool {
        self.is_this_program
    }

    /// Whether this is part of the language runtime, which users do not build and whose debug info is large and
    /// compressed. Function names are all that rules need of it.
    pub(super) fn is_runtime(&self) -> bool {
        let name = self.name();
        ["libc.so", "libc-", "libm.so", "ld-", "libpthread", "libgcc_s", "libstdc++", "libc++"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
    }

    /// What to subtract from an address in `range`, mapped from the file's `offset`, to get the binary's own.
    pub(super) fn bias(&self, range: &Range<u64>, offset: u64) -> Option<u64> {
        let end = offset.saturating_add(range.end - range.start);
        let segment = self.code.iter().find(|at| at.file_range.start < end && offset < at.file_range.end)?;
        Some(range.start.wrapping_sub(offset).wrapping_add(segment.file_range.start).wrapping_sub(segment.address))
    }

    /// The machine code from `address` on.
    pub(super) fn code_at(&self, address: u64) -> &[u8] {
        let within = |segment: &Segment| {
            let start = segment.file_range.start.checked_add(address.checked_sub(segment.address)?)?;
            self.image.as_ref()?.bytes().get(start as usize..segment.file_range.end as usize)
        };
        self.code.iter().find_map(within).unwrap_or_default()
    }

    pub(super) fn unwind_module(&self, range: Range<u64>, bias: u64) -> framehop::Module<Section> {
        // The unwinder takes addresses as 32-bit distances from a base, so the start of the mapping is the base.
        let mut tables = self.unwind_tables.clone();
        tables.base_svma = range.start.wrapping_sub(bias);
        framehop::Module::new(self.name(), range.clone(), range.start, tables)
    }

    pub(super) fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| match &self.image {
            Some(image) => Symbols::load(&self.path, image, !self.is_runtime()),
            None => Symbols::default(),
        })
    }
}
