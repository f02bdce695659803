//! A line per event, as `trace` prints them.

use std::fmt;

use faultline_account::text::{self, UNKNOWN};
use faultline_account::{Event, EventCounts, EventKind};

/// The names of the columns of [`EventLine`].
pub const EVENT_HEADER: &str =
    "     wall ms   virtual ms      tid  event        duration             address  region     details";

/// One event on one line, without the line's end.
pub struct EventLine<'a>(pub &'a Event);

impl fmt::Display for EventLine<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let event = self.0;
        let (wall, clock) = (Milliseconds(event.wall_ns), Milliseconds(event.virtual_ns));
        let duration = text::duration(event.duration_ns);
        write!(formatter, "{wall} {clock} {:8}  {:<10} {duration:>10}  ", event.tid, event.kind)?;
        match event.address {
            Some(address) => write!(formatter, "{address:#18x}  ")?,
            None => write!(formatter, "{UNKNOWN:>18}  ")?,
        }
        let region = event.region.map_or(UNKNOWN, |region| region.key());
        match details(event) {
            details if details.is_empty() => formatter.write_str(region),
            details => write!(formatter, "{region:<9}  {}", details.join(", ")),
        }
    }
}

struct Milliseconds(u64);

impl fmt::Display for Milliseconds {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:8}.{:03}", self.0 / 1_000_000, self.0 / 1000 % 1000)
    }
}

fn details(event: &Event) -> Vec<String> {
    let inside =
        |kind: EventKind, ns: u64| (ns > 0 && kind != event.kind).then(|| format!("{kind} {}", text::duration(ns)));
    let details = [
        event.fault_kind.map(|kind| kind.to_string()),
        event.huge.then(|| "huge".to_owned()),
        event.bytes.filter(|_| event.kind != EventKind::Brk || event.released_bytes.is_none()).map(text::bytes),
        event.released_bytes.map(|bytes| format!("{} released", text::bytes(bytes))),
        event.advice.map(advice),
        event.major.then(|| "major".to_owned()),
        event.failed.then(|| "failed".to_owned()),
        event.guest_address.map(|address| format!("guest page {address:#x}")),
        inside(EventKind::Compaction, event.compaction_ns),
        inside(EventKind::Reclaim, event.reclaim_ns),
    ];
    details.into_iter().flatten().collect()
}

/// The name of a piece of advice. x86-64 and aarch64 number them alike.
fn advice(number: u32) -> String {
    let name = match number {
        0 => "NORMAL",
        1 => "RANDOM",
        2 => "SEQUENTIAL",
        3 => "WILLNEED",
        4 => "DONTNEED",
        8 => "FREE",
        9 => "REMOVE",
        10 => "DONTFORK",
        11 => "DOFORK",
        12 => "MERGEABLE",
        13 => "UNMERGEABLE",
        14 => "HUGEPAGE",
        15 => "NOHUGEPAGE",
        16 => "DONTDUMP",
        17 => "DODUMP",
        20 => "COLD",
        21 => "PAGEOUT",
        22 => "POPULATE_READ",
        23 => "POPULATE_WRITE",
        25 => "COLLAPSE",
        _ => return format!("advice {number}"),
    };
    format!("MADV_{name}")
}

/// What became of the events, in a sentence.
pub struct EventSummary(pub EventCounts);

impl fmt::Display for EventSummary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let EventCounts { produced, delivered, dropped } = self.0;
        let [produced, delivered, lost] = [produced, delivered, dropped].map(text::count);
        write!(formatter, "events: {produced} produced, {delivered} delivered, {lost} dropped")?;
        if dropped > 0 {
            formatter
                .write_str(". They came faster than they were read; --kind or --min-duration lets fewer through")?;
        }
        Ok(())
    }
}
