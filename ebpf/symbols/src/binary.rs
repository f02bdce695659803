//! Code that a process has mapped. A file's unwind tables are read at its first sample, and its symbols when asked for.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock};

use faultline_account::Frame;
use framehop::{ExplicitModuleSectionInfo, MayAllocateDuringUnwind, Module, Unwinder as _, UnwinderNative};
use object::{Object, ObjectSection, ObjectSegment};

use crate::debug_files::Origin;
use crate::image::{Elf, Image, Stamp};
use crate::jit::Jit;
use crate::proc::{Folder, Task};
use crate::python::ScriptLines;
use crate::symbols::Symbols;

pub(crate) const GENERATED: &str = "[generated code]";

pub(crate) type Unwinder = UnwinderNative<Arc<[u8]>, MayAllocateDuringUnwind>;

/// An instruction, named so that it means the same in every process.
#[derive(Clone)]
pub struct Place {
    pub(crate) binary: Arc<Binary>,
    /// As the binary's symbols count addresses; for generated code and scripts, the number of its name; 0 if it is unknown.
    pub(crate) address: u64,
}

impl Place {
    /// What identifies it, without keeping its binary alive.
    pub(crate) fn key(&self) -> (u64, u64) {
        (self.binary.id, self.address)
    }

    /// Whether this is `rep movs` or its kin, where an interrupt looks like a page fault.
    pub fn is_repeated_string_instruction(&self) -> bool {
        const LONGEST_INSTRUCTION_BYTES: u64 = 15;
        let code = self.binary.code_at(self.address, LONGEST_INSTRUCTION_BYTES);
        code.is_some_and(|code| crate::arch::is_repeated_string_instruction(&code))
    }
}

impl PartialEq for Place {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Place {}

impl Hash for Place {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

pub(crate) struct Binary {
    pub(crate) id: u64,
    /// The file's name without its folder, or what the kernel calls the mapping.
    pub(crate) name: String,
    code: Code,
}

enum Code {
    File(Box<ElfFile>),
    Generated(Box<Jit>),
    Scripts(ScriptLines),
    /// The vDSO, or a file that could not be read.
    Unreadable,
}

struct ElfFile {
    image: Image,
    origin: Origin,
    layout: OnceLock<Option<Layout>>,
    symbols: OnceLock<Symbols>,
}

struct Layout {
    /// The executable parts of the file, each with its address.
    segments: Vec<(Range<u64>, u64)>,
    /// It works on the binary's own addresses, so all processes share it.
    unwinder: Unwinder,
    is_rust: bool,
}

impl Binary {
    pub(crate) fn of_file(path: &Path, image: Image, root: Option<Arc<Folder>>) -> Self {
        let origin = Origin { path: path.to_owned(), root };
        let file = ElfFile { image, origin, layout: OnceLock::new(), symbols: OnceLock::new() };
        Self::new(path, Code::File(Box::new(file)))
    }

    pub(crate) fn generated(jit: Jit) -> Self {
        Self::new(Path::new(GENERATED), Code::Generated(Box::new(jit)))
    }

    pub(crate) fn of_scripts() -> Self {
        Self::new(Path::new(Frame::PYTHON), Code::Scripts(ScriptLines::default()))
    }

    pub(crate) fn script_lines(&self) -> Option<&ScriptLines> {
        if let Code::Scripts(lines) = &self.code { Some(lines) } else { None }
    }

    pub(crate) fn unreadable(path: &Path) -> Self {
        Self::new(path, Code::Unreadable)
    }

    fn new(path: &Path, code: Code) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let name = path.file_name().unwrap_or_default().to_string_lossy().trim_end_matches(" (deleted)").to_owned();
        Self { id: NEXT_ID.fetch_add(1, Relaxed), name, code }
    }

    fn file(&self) -> Option<&ElfFile> {
        if let Code::File(file) = &self.code { Some(file) } else { None }
    }

    pub(crate) fn image(&self) -> Option<&Image> {
        self.file().map(|file| &file.image)
    }

    pub(crate) fn jit(&self) -> Option<&Jit> {
        if let Code::Generated(jit) = &self.code { Some(jit) } else { None }
    }

    /// About how much memory this takes.
    pub(crate) fn held_bytes(&self) -> u64 {
        let is_read = |file: &&ElfFile| file.layout.get().is_some() || !file.image.is_open();
        let bytes = |file: &ElfFile| file.image.stamp.bytes.max(file.symbols.get().map_or(0, Symbols::source_bytes));
        self.file().filter(is_read).map_or(0, bytes)
    }

    pub(crate) fn is_file(&self) -> bool {
        !self.name.starts_with('[')
    }

    pub(crate) fn is_this_program(&self) -> bool {
        static OWN: LazyLock<Option<Stamp>> =
            LazyLock::new(|| Task::own().program().metadata().ok().as_ref().map(Stamp::of));
        self.image().is_some_and(|image| Some(image.stamp) == *OWN)
    }

    pub(crate) fn is_runtime(&self) -> bool {
        is_runtime(&self.name)
    }

    pub(crate) fn is_rust(&self) -> bool {
        self.layout().is_some_and(|layout| layout.is_rust)
    }

    fn layout(&self) -> Option<&Layout> {
        let ElfFile { image, layout, .. } = self.file()?;
        let read = || {
            image.keep_if_small();
            image.parse(|elf| Layout::read(image, elf))
        };
        layout.get_or_init(read).as_ref()
    }

    /// The binary's own address for the code at `offset` in its file.
    pub(crate) fn address_at(&self, offset: u64) -> Option<u64> {
        let (bytes, address) = self.layout()?.segments.iter().find(|(bytes, _)| bytes.contains(&offset))?;
        Some(address.wrapping_add(offset - bytes.start))
    }

    /// Up to `length` bytes of machine code from `address` on.
    pub(crate) fn code_at(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        self.layout()?.segments.iter().find_map(|(bytes, start)| {
            let offset = bytes.start.checked_add(address.checked_sub(*start)?).filter(|offset| *offset < bytes.end)?;
            self.image()?.bytes(offset, length)
        })
    }

    /// What finds a caller from this code. Without unwind tables it follows the frame pointer.
    pub(crate) fn unwinder(&self) -> &Unwinder {
        static WITHOUT_TABLES: LazyLock<Unwinder> = LazyLock::new(Unwinder::new);
        self.layout().map_or(&WITHOUT_TABLES, |layout| &layout.unwinder)
    }

    /// `None` unless this is a file that could be read.
    pub(crate) fn symbols(&self) -> Option<&Symbols> {
        let file = self.layout().and(self.file())?;
        Some(file.symbols.get_or_init(|| Symbols::load(&file.image, &file.origin, !self.is_runtime())))
    }
}

/// Whether the binary `name` is part of the language runtime, which users do not build and whose debug info is large and
/// compressed. Function names are all that rules need of it.
pub(crate) fn is_runtime(name: &str) -> bool {
    ["libc.so", "libc-", "libm.so", "ld-", "libpthread", "libgcc_s", "libstdc++", "libc++"]
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

impl Layout {
    fn read(image: &Image, elf: &Elf<'_>) -> Option<Self> {
        let is_code =
            |flags| matches!(flags, object::SegmentFlags::Elf { p_flags } if p_flags & object::elf::PF_X != 0);
        let mut segments = Vec::new();
        for segment in elf.segments().filter(|segment| is_code(segment.flags())) {
            let (offset, length) = segment.file_range();
            segments.push((offset..offset.saturating_add(length), segment.address()));
        }
        // The unwinder takes addresses as 32-bit distances from a base.
        let base = segments.iter().map(|&(_, address)| address).min()?;
        let range = |name| elf.section_by_name(name).map(|at| at.address()..at.address().saturating_add(at.size()));
        let eh_frame = image.section(elf, ".eh_frame");
        let tables = ExplicitModuleSectionInfo {
            base_svma: base,
            text_svma: range(".text"),
            got_svma: range(".got"),
            eh_frame_svma: range(".eh_frame"),
            eh_frame_hdr_svma: range(".eh_frame_hdr"),
            eh_frame_hdr: image.section(elf, ".eh_frame_hdr"),
            debug_frame: if eh_frame.is_some() { None } else { image.section(elf, ".debug_frame") },
            eh_frame,
            ..ExplicitModuleSectionInfo::default()
        };
        let mut unwinder = Unwinder::new();
        unwinder.add_module(Module::new(String::new(), base..base.saturating_add(u32::MAX.into()), base, tables));
        // Compilers name themselves in a section that stripping keeps.
        let is_rust = image.section(elf, ".comment").is_some_and(|names| names.windows(5).any(|word| word == b"rustc"));
        Some(Self { segments, unwinder, is_rust })
    }
}
