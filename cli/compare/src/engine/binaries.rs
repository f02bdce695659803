//! What a program is made of: its allocators and runtimes, told from the files that it runs.
//!
//! An allocator is known by what a file holds and not by its name, so one that is linked statically and stripped counts.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};

use memchr::memmem;
use object::{Object, ObjectSection, ObjectSymbol, ReadCache};
use serde::{Deserialize, Serialize};

use super::census::{Census, Heaps};

/// Text that each allocator's code holds.
const MARKS: [(&str, &str); 4] = [
    ("jemalloc", "<jemalloc>"),
    ("mimalloc", "mimalloc: "),
    ("tcmalloc", "TCMALLOC_RELEASE_RATE"),
    ("glibc", "GLIBC_TUNABLES"),
];
/// How the names of glibc's own files begin.
const GLIBC: [&str; 3] = ["libc.so", "libc-2", "ld-"];
const ALLOCATING: [&str; 7] = ["malloc", "calloc", "realloc", "posix_memalign", "aligned_alloc", "_Znwm", "_Znam"];
/// More constants than this are not searched.
const MOST_CONSTANT_BYTES: u64 = 256 << 20;

/// A command with its descendants, as a watched run showed it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Program {
    /// The names, without folders, of the programs and libraries.
    pub(crate) files: BTreeSet<String>,
    /// Its allocators and runtimes: `glibc`, `jemalloc`, `mimalloc`, `tcmalloc`, `go` and `python`.
    pub(crate) uses: BTreeSet<String>,
    /// The files that take `malloc` from glibc, and the programs with another allocator built in.
    pub(crate) own_allocators: BTreeSet<String>,
    /// The variables that its copies of jemalloc read.
    pub(crate) jemalloc_variables: BTreeSet<String>,
    /// Whether its largest process loads glibc as a library, so that a preloaded one would take effect.
    pub(crate) loads_glibc: bool,
    /// Whether any code but glibc's own can call `malloc`.
    pub(crate) calls_malloc: bool,
    pub(crate) has_threads: bool,
    /// The command line of its largest process.
    pub(crate) words: String,
    pub(crate) heaps: Heaps,
}

/// What one file holds.
#[derive(Default)]
struct Binary {
    holds: BTreeSet<&'static str>,
    jemalloc_variables: BTreeSet<String>,
    defines_malloc: bool,
    calls_malloc: bool,
    starts_threads: bool,
}

/// The files that were read so far.
#[derive(Default)]
pub(super) struct Binaries(BTreeMap<PathBuf, Binary>);

impl Binaries {
    /// `first_word` names the command's program, which may have ended before the census saw it.
    pub(super) fn program(&mut self, mut census: Census, first_word: &OsStr) -> Program {
        census.programs.extend(find_program(first_word).and_then(|path| path.canonicalize().ok()));
        let (words, heaps) = (census.main_words, census.heaps);
        let mut program = Program { words, heaps, has_threads: census.threads > 1, ..Program::default() };
        let (mut has_glibc, mut is_displaced) = (false, false);
        for path in census.code.union(&census.programs) {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let (is_main, is_program) = (census.main_code.contains(path), census.programs.contains(path));
            if GLIBC.iter().any(|start| name.starts_with(start)) {
                program.loads_glibc |= is_main && name.starts_with("libc");
                continue;
            }
            let binary = self.0.entry(path.clone()).or_insert_with(|| Binary::read(path).unwrap_or_default());
            let others = binary.holds.iter().filter(|&&held| held != "glibc");
            let is_own = binary.defines_malloc || (is_program && others.clone().any(|held| held.ends_with("malloc")));
            program.uses.extend(others.map(|&held| held.to_owned()));
            program.jemalloc_variables.extend(binary.jemalloc_variables.iter().cloned());
            program.own_allocators.extend(is_own.then(|| name.clone()));
            program.calls_malloc |= is_main && binary.calls_malloc;
            // Threads that live for a millisecond fall between two looks.
            program.has_threads |= is_program && binary.starts_threads && !binary.holds.contains("python");
            has_glibc |= is_main && is_program && binary.holds.contains("glibc");
            is_displaced |= is_main && (is_own || binary.holds.contains("go"));
            program.files.insert(name);
        }
        program.uses.extend(((has_glibc || program.loads_glibc) && !is_displaced).then(|| "glibc".to_owned()));
        program
    }
}

/// The file that a command's first word stands for.
pub(crate) fn find_program(word: &OsStr) -> Option<PathBuf> {
    if word.as_encoded_bytes().contains(&b'/') {
        return Some(word.into());
    }
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(word)).find(|path| path.is_file())
}

impl Binary {
    fn read(path: &Path) -> Option<Self> {
        let cache = ReadCache::new(File::open(path).ok()?);
        let elf = object::File::parse(&cache).ok()?;
        let mut binary = Self::default();
        let constants = elf.section_by_name(".rodata").filter(|section| section.size() <= MOST_CONSTANT_BYTES);
        let constants = constants.and_then(|section| section.data().ok()).unwrap_or_default();
        binary.holds.extend(
            MARKS.iter().filter(|(_, mark)| memmem::find(constants, mark.as_bytes()).is_some()).map(|(name, _)| name),
        );
        binary.holds.extend(elf.section_by_name(".go.buildinfo").map(|_| "go"));
        if binary.holds.contains("jemalloc") {
            binary.jemalloc_variables = jemalloc_variables(constants);
        }
        for symbol in elf.dynamic_symbols() {
            match (symbol.name().unwrap_or_default(), symbol.is_undefined()) {
                ("malloc", false) => binary.defines_malloc = true,
                ("Py_Initialize", false) => drop(binary.holds.insert("python")),
                ("pthread_create", true) => binary.starts_threads = true,
                (name, true) => binary.calls_malloc |= ALLOCATING.contains(&name),
                _ => {}
            }
        }
        // Python has had a private mimalloc since 3.13, which it leaves unused by default.
        if binary.holds.contains("python") && !binary.defines_malloc {
            binary.holds.remove("mimalloc");
        }
        Some(binary)
    }
}

/// A jemalloc that was built with a prefix puts that before `MALLOC_CONF`, in capitals.
fn jemalloc_variables(constants: &[u8]) -> BTreeSet<String> {
    let variable = |at: usize| {
        let prefix =
            constants[..at].iter().rev().take_while(|&&byte| byte.is_ascii_uppercase() || byte == b'_').count();
        format!("{}MALLOC_CONF", String::from_utf8_lossy(&constants[at - prefix..at]))
    };
    memmem::find_iter(constants, b"MALLOC_CONF\0").map(variable).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefixed_jemalloc_has_a_variable_of_its_own() {
        let found = jemalloc_variables(b"MALLOC_CONF\0value of MALLOC_CONF here\0_RJEM_MALLOC_CONF\0xJE_MALLOC_CONF\0");
        assert_eq!(Vec::from_iter(found), ["JE_MALLOC_CONF", "MALLOC_CONF", "_RJEM_MALLOC_CONF"]);
    }
}
