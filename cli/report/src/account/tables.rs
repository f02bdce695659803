//! The tables beside the account, for the terminal and the page: kinds of fault, calls, files, mappings and threads.

use std::collections::BTreeMap;

use faultline_account::text::{UNKNOWN, bytes, count, counted, duration, known};
use faultline_account::{Basis, FaultKind, Group, Mapping, Row, Thread, ThreadRole};

use super::{StatText, Work};
use crate::document::{Block, Table};

/// The threads, names of idle threads, and mappings that are listed. `--json` has more.
const MOST_THREADS: usize = 8;
const MOST_NAMES: usize = 5;
const MOST_MAPPINGS: usize = 6;
/// A file whose faults took less is not listed.
const LEAST_FILE_NS: u64 = 2_000_000;
/// With less resident than this, no mapping matters.
const LEAST_RESIDENT_BYTES: u64 = 4 << 20;
/// A mapping is listed if it holds one part in this many of what is resident.
const LEAST_MAPPING_PARTS: u64 = 50;

impl StatText<'_> {
    /// Each table that has rows, with its title and the words that go under it.
    pub(crate) fn tables(&self) -> impl Iterator<Item = (&'static str, Vec<Block>)> {
        let tables = [
            ("Kinds of fault", self.kinds()),
            ("Calls", self.calls()),
            ("Files", self.files()),
            ("Mappings", self.mappings()),
            ("Threads", self.threads()),
        ];
        tables.into_iter().filter(|(_, blocks)| !blocks.is_empty())
    }

    fn kinds(&self) -> Vec<Block> {
        let faults = &self.evidence.measurement.faults;
        let rows = faults.kinds.iter().filter_map(|(&kind, detail)| {
            // That there are no repeats is a finding too.
            let number = faults.of_kind(kind).filter(|&number| number > 0 || kind == FaultKind::Repeat)?;
            let name = if FaultKind::CAUSES.contains(&kind) { kind.to_string() } else { format!("of all, {kind}") };
            let basis = match detail.basis {
                Basis::Counted => "counted",
                Basis::Inferred => "inferred",
                Basis::Estimated => "estimated",
            };
            let share = format!("{:.0}%", 100.0 * faults.share_of(kind));
            Some(vec![name, count(number), share, known(detail.ns, duration), basis.to_owned()])
        });
        table(&["kind of fault", "faults", "share", "time", ""], 1, rows)
    }

    /// A replay's few calls are beside their rows.
    fn calls(&self) -> Vec<Block> {
        let made = self.evidence.measurement.syscalls.named().into_iter().filter(|(_, calls)| calls.count > Some(0));
        let rows = made.filter(|_| Work::of(self.evidence.measurement).is_program()).map(|(name, calls)| {
            let size = match (name, calls.bytes, calls.released_bytes) {
                ("brk", Some(both), Some(shrunk)) => {
                    format!("{} grown, {} given back", bytes(both.saturating_sub(shrunk)), bytes(shrunk))
                }
                (_, Some(all), Some(shrunk @ 1..)) => format!("{}, {} given back", bytes(all), bytes(shrunk)),
                ("fork", Some(shared), _) => format!("{} made copy-on-write", bytes(shared)),
                (_, all, _) => known(all, bytes),
            };
            vec![name.to_owned(), known(calls.count, count), known(calls.ns, duration), size]
        });
        table(&["call", "calls", "entry to return", "bytes"], 1, rows)
    }

    fn files(&self) -> Vec<Block> {
        let files = self.evidence.measurement.files.iter().filter(|file| file.ns + file.asleep_ns >= LEAST_FILE_NS);
        let rows = files.map(|file| {
            let name = file.path.as_deref().unwrap_or(if file.is_swap { "swap" } else { UNKNOWN });
            let figures = [
                count(file.faults),
                count(file.in_order),
                bytes(file.read_bytes),
                duration(file.ns),
                duration(file.asleep_ns),
            ];
            std::iter::once(name.rsplit('/').next().unwrap_or(name).to_owned()).chain(figures).collect()
        });
        table(&["file", "faults", "in order", "from disk", "time", "asleep"], 0, rows)
    }

    fn mappings(&self) -> Vec<Block> {
        let Some(program) = self.evidence.program else { return Vec::new() };
        let seen = program.mappings.iter().fold(0u64, |sum, mapping| sum.saturating_add(mapping.resident_bytes));
        if seen < LEAST_RESIDENT_BYTES {
            return Vec::new();
        }
        let large = program.mappings.iter().filter(|mapping| mapping.resident_bytes >= seen / LEAST_MAPPING_PARTS);
        let has_several_processes = are_several(program.mappings.iter().filter_map(|mapping| mapping.pid));
        let rows = large.take(MOST_MAPPINGS).map(|mapping| {
            let process = mapping.pid.filter(|_| has_several_processes).map(|pid| format!(" in {pid}"));
            let smaller = mapping.smaller_huge_bytes.filter(|&size| size > 0);
            let smaller = smaller.map(|size| format!(" + about {} in smaller sizes", bytes(size)));
            vec![
                mapping_name(mapping) + &process.unwrap_or_default(),
                bytes(mapping.size_bytes),
                bytes(mapping.resident_bytes),
                bytes(mapping.huge_bytes) + &smaller.unwrap_or_default(),
                mapping.why_small_pages.map_or("", |cause| cause.text()).to_owned(),
            ]
        });
        let mut blocks = table(&["mapping at the peak", "size", "resident", "huge", "why not huge"], 1, rows);
        if !blocks.is_empty() && program.peak_resident_bytes.is_some_and(|peak| seen < peak / 10 * 9) {
            blocks.push(Block::Paragraph(format!(
                "The peak fell between two readings; the fullest saw {}.",
                bytes(seen)
            )));
        }
        blocks
    }

    fn threads(&self) -> Vec<Block> {
        if self.evidence.measurement.threads.len() < 2 {
            return Vec::new();
        }
        let work = Work::of(self.evidence.measurement);
        let (working, idle) = work.threads();
        let has_helpers = working.iter().any(|thread| thread.role == ThreadRole::Helper);
        let has_several_processes = are_several(self.evidence.measurement.threads.iter().map(|thread| thread.pid));
        let id = |id: u32| if id == 0 { String::new() } else { id.to_string() };
        let columns: [(&str, bool, Cell<'_>); 10] = [
            ("thread", true, &|thread| thread.name.clone()),
            ("process", has_several_processes, &|thread| id(thread.pid)),
            ("id", true, &|thread| id(thread.tid)),
            ("user", true, &|thread| duration(thread.account.group_ns(Group::User))),
            ("kernel", true, &|thread| duration(thread.account.group_ns(Group::Kernel))),
            ("waiting", !work.is_program(), &|thread| duration(thread.account.group_ns(Group::Waiting))),
            ("idle", has_helpers, &|thread| {
                if thread.role == ThreadRole::Helper { duration(thread.idle_ns) } else { String::new() }
            }),
            ("waits for a CPU", work.is_program(), &|thread| known(thread.account.get(&Row::Runqueue), duration)),
            ("asleep", work.is_program(), &|thread| known(thread.account.get(&Row::Blocked), duration)),
            ("faults", true, &|thread| known(thread.faults, count)),
        ];
        let shown = || columns.iter().filter(|(_, is_shown, _)| *is_shown);
        let rows = working.iter().take(MOST_THREADS).map(|thread| shown().map(|(_, _, cell)| cell(thread)).collect());
        let mut blocks = table(&shown().map(|(name, ..)| *name).collect::<Vec<_>>(), 0, rows);
        let more = working.len().checked_sub(MOST_THREADS).filter(|&more| more > 0);
        let more = more.map(|more| format!("And {} more at work. ", count(more as u64))).unwrap_or_default();
        let sum = format!(
            "The account adds the threads up, so it can exceed the {} of the run.",
            duration(self.evidence.measurement.span_ns)
        );
        blocks.push(Block::Paragraph(format!("{more}{}{sum}", idle_threads(&idle).unwrap_or_default())));
        blocks
    }
}

type Cell<'a> = &'a dyn Fn(&Thread) -> String;

/// A table whose first column is words, as are its last `last_word_columns`; or nothing, if it has no rows.
fn table(header: &[&str], last_word_columns: usize, rows: impl Iterator<Item = Vec<String>>) -> Vec<Block> {
    let table = Table::new(header, 1, last_word_columns, rows);
    Vec::from_iter((table.rows.len() > 1).then_some(Block::Table(table)))
}

/// Whether there is more than one process. Zero stands for a sum.
fn are_several(pids: impl Iterator<Item = u32>) -> bool {
    let mut pids = pids.filter(|&pid| pid != 0);
    pids.next().is_some_and(|first| pids.any(|pid| pid != first))
}

fn mapping_name(mapping: &Mapping) -> String {
    let purpose = mapping.purpose.key();
    match (&mapping.name, &mapping.addresses) {
        (Some(name), _) => format!("{purpose} {}", name.rsplit('/').next().unwrap_or(name)),
        (None, Some(addresses)) => format!("{purpose} at {:#x}", addresses.start),
        (None, None) if mapping.count == 1 => purpose.to_owned(),
        (None, None) => format!("{purpose}, {} smaller ones", count(mapping.count)),
    }
}

fn idle_threads(idle: &[&Thread]) -> Option<String> {
    let mut numbers: BTreeMap<&str, usize> = BTreeMap::new();
    for thread in idle {
        let stem = thread.name.trim_end_matches(|last: char| last.is_ascii_digit() || "#-_ ".contains(last));
        *numbers.entry(if stem.is_empty() { &thread.name } else { stem }).or_default() += 1;
    }
    let mut names: Vec<_> = numbers.into_iter().collect();
    names.sort_by_key(|&(_, number)| std::cmp::Reverse(number));
    let cut = if names.len() > MOST_NAMES { ", …" } else { "." };
    let named =
        |&(name, number): &(&str, usize)| if number > 1 { format!("{name} ×{number}") } else { name.to_owned() };
    let names = names.iter().take(MOST_NAMES).map(named).reduce(|first, next| format!("{first}, {next}"))?;
    Some(format!("{} slept nearly throughout: {names}{cut} ", counted(idle.len() as u64, "idle thread")))
}
