//! Names the runtime and the allocator that manage a process's memory, where that is not glibc alone.

use std::ffi::CStr;
use std::fs::File;
use std::path::Path;

use faultline_host::smaps::Area;
use object::read::elf::{ElfFile64, Sym};
use object::{Endianness, Object, ObjectSection, ReadCache};

/// Each with how the names of its files begin, and symbols that show it in a program that it is linked into.
const OWNERS: [(&str, &[&str], &[&str]); 9] = [
    ("the JVM", &["libjvm.so"], &[]),
    ("Node.js", &["libnode.so"], &["node_module_register"]),
    ("Python", &["libpython"], &["Py_Initialize"]),
    ("Ruby", &["libruby"], &["ruby_init"]),
    (".NET", &["libcoreclr.so"], &[]),
    ("jemalloc", &["libjemalloc"], &["mallctl", "je_mallctl", "_rjem_mallctl"]),
    ("mimalloc", &["libmimalloc"], &["mi_malloc", "mi_malloc_aligned"]),
    ("tcmalloc", &["libtcmalloc"], &["tc_malloc", "TCMallocInternalMalloc"]),
    ("musl", &["ld-musl"], &[]),
];

/// Such as `Python and jemalloc`. `program` is the process's executable.
pub(super) fn of(areas: &[Area], program: &Path) -> Option<String> {
    let cache = File::open(program).map(ReadCache::new).ok();
    let elf = cache.as_ref().and_then(|cache| ElfFile64::<Endianness, _>::parse(cache).ok());
    let mut is_linked = [false; OWNERS.len()];
    for (elf, table) in
        elf.iter().flat_map(|elf| [(elf, elf.elf_dynamic_symbol_table()), (elf, elf.elf_symbol_table())])
    {
        // In one read, and not one for each name.
        let names = elf.section_by_index(table.string_section()).and_then(|names| names.data()).unwrap_or_default();
        for symbol in table.iter().filter(|symbol| !symbol.is_undefined(elf.endian())) {
            let name = names
                .get(symbol.st_name(elf.endian()) as usize..)
                .and_then(|rest| CStr::from_bytes_until_nul(rest).ok());
            let name = name.and_then(|name| name.to_str().ok()).unwrap_or_default();
            OWNERS
                .iter()
                .zip(&mut is_linked)
                .for_each(|((_, _, symbols), is_linked)| *is_linked |= symbols.contains(&name));
        }
    }
    let maps =
        |file: &&str| areas.iter().any(|area| area.name.rsplit('/').next().is_some_and(|name| name.starts_with(file)));
    let found = OWNERS.iter().zip(is_linked).filter(|((_, files, _), is_linked)| *is_linked || files.iter().any(maps));
    let go = elf.as_ref().and_then(|elf| elf.section_by_name(".go.buildinfo")).map(|_| "Go");
    let names: Vec<&str> = go.into_iter().chain(found.map(|((name, ..), _)| *name)).collect();
    (!names.is_empty()).then(|| names.join(" and "))
}
