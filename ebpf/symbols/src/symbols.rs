//! Names, inline frames and source lines for the addresses of one binary.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::Mutex;

use faultline_host::lock;
use object::read::elf::{ElfFile, FileHeader, Sym};
use object::{Object, ObjectSection, ReadRef, SectionFlags, StringTable, elf};

use crate::debug_files::{self, Origin};
use crate::demangle;
use crate::dwarf::DebugInfo;
use crate::image::{Elf, Image};

/// A function at an address, with the line that it has reached.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Symbol {
    pub(crate) function: String,
    pub(crate) file: Option<String>,
    pub(crate) line: Option<u32>,
}

/// How much is known of a binary's code.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Detail {
    /// Nothing: the file changed before its symbols were read.
    #[default]
    Nothing,
    /// The names of exported functions.
    Stripped,
    /// The names of all functions.
    Names,
    /// Inline frames and lines too.
    DebugInfo,
}

struct Function {
    range: Range<u64>,
    symbol: Box<str>,
    /// Whether another function has the same name but for Rust's hash.
    has_copies: bool,
}

#[derive(Default)]
pub(crate) struct Symbols {
    /// Sorted by start. Ranges matter: a stripped library names few of its functions, and the code between them must
    /// not take its neighbour's name.
    functions: Vec<Function>,
    debug_info: Option<Mutex<DebugInfo>>,
    pub(crate) detail: Detail,
    /// Whether debuginfod is set up, but its client is not installed.
    pub(crate) lacks_client: bool,
    source_bytes: u64,
}

impl Symbols {
    pub(crate) fn load(image: &Image, origin: &Origin, with_debug_info: bool) -> Self {
        let survey = |image: &Image| {
            image.parse(|elf| Some((functions(elf), elf.symbol_table().is_some(), elf.has_debug_symbols())))
        };
        let Some((mut functions, mut has_names, has_debug_info)) = survey(image) else { return Self::default() };
        let mut lacks_client = false;
        let download = || {
            let downloaded = debug_files::download(&image.build_id()?);
            downloaded.inspect_err(|error| lacks_client = error.kind() == io::ErrorKind::NotFound).ok()?
        };
        let separate = if has_debug_info { None } else { origin.separate_file(image).or_else(download) };
        if let Some((more, is_named, _)) = separate.as_ref().and_then(|(separate, _)| survey(separate)) {
            functions.extend(more);
            has_names |= is_named;
        }
        let (fullest, found_at) = separate.as_ref().map_or((image, origin), |(image, origin)| (image, origin));
        let is_wanted = with_debug_info && fullest.parse(|elf| Some(elf.has_debug_symbols())) == Some(true);
        let debug_info = is_wanted.then(|| DebugInfo::load(fullest, found_at, origin)).flatten().map(Mutex::new);

        // Of a function's aliases keep the plainest: `malloc`, not `__libc_malloc`.
        functions.sort_unstable_by_key(|at| (at.range.start, at.symbol.starts_with('_'), at.symbol.len()));
        functions.dedup_by_key(|at| at.range.start);
        mark_copies(&mut functions);
        let detail = match debug_info {
            Some(_) => Detail::DebugInfo,
            None if has_names => Detail::Names,
            None => Detail::Stripped,
        };
        Self { functions, debug_info, detail, lacks_client, source_bytes: fullest.stamp.bytes }
    }

    /// The size of the file that these were read from.
    pub(crate) fn source_bytes(&self) -> u64 {
        self.source_bytes
    }

    /// The addresses of the function that holds `address`.
    pub(crate) fn function_range(&self, address: u64) -> Option<Range<u64>> {
        self.function(address).map(|function| function.range.clone())
    }

    fn function(&self, address: u64) -> Option<&Function> {
        let before = self.functions.partition_point(|function| function.range.start <= address).checked_sub(1)?;
        Some(&self.functions[before]).filter(|function| function.range.contains(&address))
    }

    /// The source line at `address`, even where no function is known.
    pub(crate) fn line(&self, address: u64) -> Symbol {
        self.debug_info.as_ref().and_then(|info| lock(info).find(address).into_iter().next()).unwrap_or_default()
    }

    /// The function at `address` and those that it was inlined into, innermost first. Empty if it has no name.
    pub(crate) fn find(&self, address: u64) -> Vec<Symbol> {
        let mut found = self.debug_info.as_ref().map(|info| lock(info).find(address)).unwrap_or_default();
        if let Some(Function { symbol, has_copies, .. }) = self.function(address) {
            let mut outer = found.pop().unwrap_or_default();
            let (listed, arguments) = (demangle::demangle(symbol), demangle::type_arguments(&outer.function));
            let is_bare = !outer.function[..outer.function.len() - arguments.len()].contains("::");
            match demangle::rust_hash(symbol) {
                Some((_, hash)) if outer.function.is_empty() && *has_copies => {
                    outer.function = format!("{listed}<#{}>", hash.get(..8).unwrap_or(hash));
                }
                // Line tables alone give `find<T>` where the symbol table gives `table::Table::find`.
                Some(_) if is_bare && !outer.function.starts_with('<') => {
                    outer.function = demangle::with_arguments(listed, arguments)
                }
                None if outer.function.is_empty() || is_bare && listed.contains("::") => outer.function = listed,
                _ => {}
            }
            found.push(outer);
        }
        found.retain(|symbol| !symbol.function.is_empty());
        found
    }
}

fn mark_copies(functions: &mut [Function]) {
    let mut hashes = HashMap::new();
    for (stem, hash) in functions.iter().filter_map(|function| demangle::rust_hash(&function.symbol)) {
        let (first, has_copies) = hashes.entry(stem).or_insert((hash, false));
        *has_copies |= *first != hash;
    }
    let has_copies =
        |function: &Function| demangle::rust_hash(&function.symbol).is_some_and(|(stem, _)| hashes[stem].1);
    let marks: Vec<bool> = functions.iter().map(has_copies).collect();
    functions.iter_mut().zip(marks).for_each(|(function, mark)| function.has_copies = mark);
}

fn functions(elf: &Elf<'_>) -> Vec<Function> {
    match elf {
        Elf::Elf32(elf) => listed_functions(elf),
        Elf::Elf64(elf) => listed_functions(elf),
        _ => Vec::new(),
    }
}

/// Reads each table's names in one piece. `ObjectSymbol::name` would read the file once for each.
fn listed_functions<'a, H: FileHeader, R: ReadRef<'a>>(elf: &ElfFile<'a, H, R>) -> Vec<Function> {
    let (endian, mut functions) = (elf.endian(), Vec::new());
    // The low bit of a function's address marks Arm's Thumb code.
    let mark = u64::from(elf.architecture() == object::Architecture::Arm);
    for (table, is_whole) in [(elf.elf_symbol_table(), true), (elf.elf_dynamic_symbol_table(), false)] {
        let Ok(bytes) = elf.section_by_index(table.string_section()).and_then(|strings| strings.data()) else {
            continue;
        };
        let strings = StringTable::new(bytes, 0, bytes.len() as u64);
        let mut listed = Vec::new();
        for (index, symbol) in table.enumerate() {
            let section = table.symbol_section(endian, symbol, index).ok().flatten();
            let code = section.and_then(|index| elf.section_by_index(index).ok()).filter(is_code);
            let name = symbol.name(endian, strings).map(String::from_utf8_lossy).unwrap_or_default();
            // `$x` and `$d` mark code and data on Arm.
            let is_named = !name.is_empty() && !name.starts_with('$') && !name.starts_with(".L");
            if let (Some(code), elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_NOTYPE, true) =
                (code, symbol.st_type(), is_named)
            {
                let (start, size): (u64, u64) = (symbol.st_value(endian).into(), symbol.st_size(endian).into());
                let start = start & !mark;
                let symbol = name.split('@').next().unwrap_or_default().into();
                let function = Function { range: start..start.saturating_add(size), symbol, has_copies: false };
                listed.push((function, code.address().saturating_add(code.size())));
            }
        }
        // Among exported symbols alone, the next one may lie many functions away.
        if is_whole {
            give_sizes(&mut listed);
        }
        functions
            .extend(listed.into_iter().map(|(function, _)| function).filter(|function| !function.range.is_empty()));
    }
    functions
}

fn is_code<'a>(section: &impl ObjectSection<'a>) -> bool {
    matches!(section.flags(), SectionFlags::Elf { sh_flags } if sh_flags & u64::from(elf::SHF_EXECINSTR) != 0)
}

/// Assembly often gives a symbol no size. It then reaches to the next one or to its section's end, which comes with each,
/// unless it is a label inside a function.
fn give_sizes(listed: &mut [(Function, u64)]) {
    listed.sort_unstable_by_key(|(function, _)| (function.range.start, function.range.is_empty()));
    let starts: Vec<u64> = listed.iter().map(|(function, _)| function.range.start).collect();
    let mut sized_end = 0;
    for (Function { range, .. }, section_end) in listed {
        if !range.is_empty() {
            sized_end = sized_end.max(range.end);
        } else if range.start >= sized_end {
            let next = starts.get(starts.partition_point(|&start| start <= range.start));
            range.end = next.map_or(*section_end, |&next| next.min(*section_end));
        }
    }
}
