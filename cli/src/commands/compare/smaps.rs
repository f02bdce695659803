//! The memory of a running command and its descendants, seen from outside.

use std::collections::BTreeMap;
use std::fs::{read, read_dir, read_to_string};

use faultline_report::comparison::Footprint;

/// Mappings added up by kind.
pub(super) type Mappings = BTreeMap<String, Footprint>;

/// What `pid` and its descendants have mapped now. Processes that have just ended are left out.
pub(super) fn of_family(pid: u32) -> Mappings {
    let mut mappings = Mappings::new();
    let mut family = vec![pid];
    while let Some(pid) = family.pop() {
        add(&mut mappings, &String::from_utf8_lossy(&read(format!("/proc/{pid}/smaps")).unwrap_or_default()));
        for thread in read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
            let children = read_to_string(thread.path().join("children")).unwrap_or_default();
            family.extend(children.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
        }
    }
    mappings
}

/// The anonymous memory in huge pages, and all resident memory.
pub(super) fn totals(mappings: &Mappings) -> (u64, u64) {
    let sum = |part: fn(&Footprint) -> u64| mappings.values().map(part).sum();
    (sum(|kind| kind.huge_bytes), sum(|kind| kind.resident_bytes))
}

fn add(mappings: &mut Mappings, smaps: &str) {
    let mut kind = "anonymous";
    for line in smaps.lines() {
        let mut words = line.split_whitespace();
        let part: fn(&mut Footprint) -> &mut u64 = match words.next() {
            Some("Size:") => |kind| &mut kind.size_bytes,
            Some("Rss:") => |kind| &mut kind.resident_bytes,
            Some("AnonHugePages:") => |kind| &mut kind.huge_bytes,
            Some(range) if !range.ends_with(':') => {
                kind = match words.nth(4) {
                    Some("[heap]") => "heap",
                    Some("[stack]") => "stack",
                    Some(name) if name.starts_with('/') => "file",
                    _ => "anonymous",
                };
                continue;
            }
            _ => continue,
        };
        let kib: u64 = words.next().and_then(|kib| kib.parse().ok()).unwrap_or(0);
        *part(mappings.entry(kind.to_owned()).or_default()) += kib << 10;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn areas_add_up_by_kind() {
        let area = |name: &str, kib: u64, huge: u64| {
            format!(
                "1000-2000 rw-p 0 00:00 0 {name}\nSize: 8192 kB\nRss: {kib} kB\nAnonHugePages: {huge} kB\nVmFlags: rd\n"
            )
        };
        let mut mappings = Mappings::new();
        add(&mut mappings, &[area("", 4096, 2048), area("/lib/a b", 8, 0), area("[anon:x]", 4, 0)].concat());
        let anonymous = Footprint { size_bytes: 16 << 20, resident_bytes: 4100 << 10, huge_bytes: 2 << 20 };
        assert_eq!((mappings["anonymous"], mappings["file"].resident_bytes), (anonymous, 8 << 10));
        assert_eq!(totals(&mappings), (2 << 20, 4108 << 10));
    }
}
