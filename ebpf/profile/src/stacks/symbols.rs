//! Names, inline frames and source lines for the addresses of one binary.

use std::ffi::OsStr;
use std::fmt::Write;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use object::{Object, ObjectSymbol, SymbolKind};

use super::binary::Image;
use super::names;
use faultline_host::lock;

/// Where distributions install debug files.
const DEBUG_ROOT: &str = "/usr/lib/debug";

/// A function at an address, with the line that it has reached.
pub(super) struct Symbol {
    pub(super) function: String,
    pub(super) file: Option<String>,
    pub(super) line: Option<u32>,
}

#[derive(Default)]
pub(super) struct Symbols {
    /// Sorted by start. Ranges matter: a stripped library names few of its functions, and the code between them must
    /// not take its neighbour's name.
    functions: Vec<(Range<u64>, Box<str>)>,
    stripped: bool,
    /// Parses each compilation unit when an address in it is first asked for.
    debug_info: Option<Mutex<addr2line::Loader>>,
}

impl Symbols {
    pub(super) fn load(path: &Path, image: &Image, with_debug_info: bool) -> Self {
        let Some(elf) = image.parse() else { return Self::default() };
        let separate = if elf.has_debug_symbols() { None } else { separate_debug_file(path, &elf) };
        let fullest = separate.as_ref().unwrap_or(image);
        let Some(fullest_elf) = fullest.parse() else { return Self::default() };

        let mut functions: Vec<(Range<u64>, Box<str>)> = (fullest_elf.symbols().chain(elf.dynamic_symbols()))
            .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0)
            .filter_map(|symbol| {
                let name = symbol.name().ok()?.split('@').next()?;
                Some((symbol.address()..symbol.address().saturating_add(symbol.size()), name.into()))
            })
            .collect();
        // Of a function's aliases keep the plainest: `malloc`, not `__libc_malloc`.
        functions.sort_unstable_by_key(|(range, name)| (range.start, name.starts_with('_'), name.len()));
        functions.dedup_by_key(|(range, _)| range.start);

        let debug_info = (with_debug_info && fullest_elf.has_debug_symbols()).then(|| {
            let shared = fullest_elf.gnu_debugaltlink().ok().flatten();
            let shared = shared.map(|(path, _)| Path::new(OsStr::from_bytes(path))).filter(|path| path.is_file());
            addr2line::Loader::new_with_sup(format!("/proc/self/fd/{}", fullest.file.as_raw_fd()), shared).ok()
        });
        let stripped = fullest_elf.symbol_table().is_none();
        Self { functions, stripped, debug_info: debug_info.flatten().map(Mutex::new) }
    }

    pub(super) fn has_debug_info(&self) -> bool {
        self.debug_info.is_some()
    }

    pub(super) fn is_stripped(&self) -> bool {
        self.stripped
    }

    /// The function at `address` and those that it was inlined into, innermost first. Empty if it has no name.
    pub(super) fn find(&self, address: u64) -> Vec<Symbol> {
        let from_table = || {
            let before = self.functions.partition_point(|(range, _)| range.start <= address).checked_sub(1)?;
            let (range, name) = &self.functions[before];
            range.contains(&address).then(|| names::demangle(name))
        };
        let mut found = Vec::new();
        if let Some(loader) = self.debug_info.as_ref().map(lock)
            && let Ok(mut frames) = loader.find_frames(address)
        {
            while let Ok(Some(frame)) = frames.next() {
                let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
                let Some(function) = name.map(|name| names::demangle(&name)).or_else(from_table) else { continue };
                let (file, line) = frame.location.map_or((None, None), |at| (at.file.map(str::to_owned), at.line));
                found.push(Symbol { function, file, line: line.filter(|&line| line > 0) });
            }
        }
        match (found.last_mut(), from_table()) {
            (None, Some(function)) => found.push(Symbol { function, file: None, line: None }),
            // Line tables alone give `find` where the symbol table gives `table::Table::find`.
            (Some(outer), Some(function)) if !outer.function.contains("::") && function.contains("::") => {
                outer.function = function;
            }
            _ => {}
        }
        found
    }
}

/// The debug file that `objcopy --only-keep-debug` split off, by build id or by the link that the binary holds.
fn separate_debug_file(path: &Path, elf: &object::File<'_>) -> Option<Image> {
    let build_id = elf.build_id().ok().flatten();
    let mut candidates = Vec::new();
    if let Some([first, rest @ ..]) = build_id {
        let name = rest.iter().fold(String::new(), |mut name, byte| {
            let _ = write!(name, "{byte:02x}");
            name
        });
        candidates.push(PathBuf::from(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{name}.debug")));
    }
    if let (Ok(Some((name, _))), Some(folder)) = (elf.gnu_debuglink(), path.parent()) {
        let mirrored = Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").unwrap_or(folder));
        candidates.extend([folder, &folder.join(".debug"), &mirrored].map(|at| at.join(OsStr::from_bytes(name))));
    }
    let belongs = |image: &Image| image.parse().is_some_and(|debug| debug.build_id().ok().flatten() == build_id);
    candidates
        .iter()
        .filter(|&candidate| candidate != path)
        .filter_map(|candidate| Image::open(candidate))
        .find(belongs)
}
