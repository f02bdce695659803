//! The kernel's function names, where the host shows their addresses.

use std::fs;
use std::sync::OnceLock;

/// The function that holds `address`. The first call reads the table, which takes about a tenth of a second.
pub fn function(address: u64) -> Option<&'static str> {
    let table = table();
    let before = table.partition_point(|&(start, _)| start <= address).checked_sub(1)?;
    // Probes and modules loaded after the table was read lie past the end of the text that it knows.
    let (start, name) = &table[before];
    (address - start < 1 << 16 && !name.ends_with("etext")).then_some(name)
}

/// Whether this user may see the kernel's addresses.
pub fn has_symbols() -> bool {
    !table().is_empty()
}

/// Whether `function` is on the path of every page fault.
pub fn handles_faults(function: &str) -> bool {
    matches!(function, "asm_exc_page_fault" | "exc_page_fault" | "do_mem_abort" | "handle_mm_fault")
}

fn table() -> &'static [(u64, Box<str>)] {
    static TABLE: OnceLock<Vec<(u64, Box<str>)>> = OnceLock::new();
    TABLE.get_or_init(|| parse(&fs::read_to_string("/proc/kallsyms").unwrap_or_default()))
}

fn parse(listing: &str) -> Vec<(u64, Box<str>)> {
    let entry = |line: &str| {
        let (address, rest) = line.split_once(' ')?;
        let name = rest.strip_prefix(['t', 'T', 'w', 'W'])?.trim_start().split('\t').next()?;
        // A reader who may not see addresses gets zeros.
        let address = u64::from_str_radix(address, 16).ok().filter(|&address| address != 0)?;
        (!name.starts_with("__pfx_")).then(|| (address, name.into()))
    };
    let mut table: Vec<_> = listing.lines().filter_map(entry).collect();
    table.sort_by_key(|&(address, _)| address);
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hidden_addresses_and_data_give_no_names() {
        let listing =
            "0000000000000000 T hidden\nffffffff81000040 t b\t[module]\nffffffff81000000 T a\nffffffff82000000 D data";
        assert_eq!(parse(listing), [(0xffff_ffff_8100_0000, "a".into()), (0xffff_ffff_8100_0040, "b".into())]);
    }
}
