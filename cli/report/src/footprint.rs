//! What `footprint` prints.

use std::cmp::Reverse;

use faultline_account::footprint::{Blocks, Growth, ProcessFootprint};
use faultline_account::text::{bytes, count, counted, duration, known};
use faultline_account::{Footprint, Mapping, MappingPurpose};
use faultline_findings::{Diagnosis, Finding};
use serde_json::{Value, json};

use crate::account::{bar, findings};
use crate::document::{self, Block, Table};
use crate::html;

const UNREAD: &str = "The command ended before its memory could be read.";
const BAR_CELLS: usize = 30;
const MOST_PROCESSES: usize = 8;
const MOST_MAPPINGS: usize = 5;
const MOST_BLOCK_SIZES: usize = 3;

/// A footprint with what was found in it.
pub struct FootprintReport {
    /// `None` for a command that ended before it could be read.
    pub footprint: Option<Footprint>,
    /// The change since an earlier one.
    pub growth: Option<Growth>,
    /// For a command, the most that is known to have been resident.
    pub peak_resident_bytes: Option<u64>,
    /// The largest first.
    pub findings: Vec<Finding>,
}

impl FootprintReport {
    /// Looks for the findings.
    pub fn of(footprint: Option<Footprint>, growth: Option<Growth>) -> Self {
        let findings = footprint.as_ref().map(|footprint| faultline_findings::of_footprint(footprint, growth.as_ref()));
        Self { findings: findings.unwrap_or_default(), footprint, growth, peak_resident_bytes: None }
    }

    /// Its JSON object. Without a footprint, each of that's keys is null.
    pub fn json(&self) -> Value {
        let mut object = json!({ "findings": self.findings });
        let Value::Object(keys) = json!(self.footprint.clone().unwrap_or_default()) else { return object };
        for (key, value) in keys {
            object[key] = self.footprint.as_ref().map_or(Value::Null, |_| value);
        }
        (object["peak_resident_bytes"], object["growth"]) = (json!(self.peak_resident_bytes), json!(self.growth));
        object
    }

    /// Its text for a terminal.
    pub fn text(&self, colour: bool, width: usize) -> String {
        let Some(footprint) = &self.footprint else {
            return format!("{UNREAD}\n");
        };
        let heading = document::text(&[Block::Heading(self.heading(footprint))], colour);
        let found: String = findings::lines(&self.findings, width).into_iter().map(|line| line + "\n").collect();
        let sections = [heading, found, document::fitted(&self.blocks(footprint), colour, width)];
        sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
    }

    /// The same as a page.
    pub fn page(&self) -> String {
        let Some(footprint) = &self.footprint else { return html::page(UNREAD, "", "") };
        let found = findings::blocks(&Diagnosis { findings: self.findings.clone(), ..Diagnosis::default() });
        html::page(&self.heading(footprint), &(document::html(&found) + &document::html(&self.blocks(footprint))), "")
    }

    fn blocks(&self, footprint: &Footprint) -> Vec<Block> {
        let mut blocks = vec![self.parts(footprint)];
        blocks.extend(
            [self.processes(footprint), files_and_segments(footprint), block_sizes(footprint)].into_iter().flatten(),
        );
        blocks.push(Block::Notes(self.notes(footprint)));
        blocks
    }

    fn heading(&self, footprint: &Footprint) -> String {
        let name = footprint.processes.first().map_or("", |largest| &largest.name);
        let who = match &footprint.processes[..] {
            [only] => format!("process {}", only.pid),
            all => format!("{} processes", count(all.len() as u64)),
        };
        let when = match &self.growth {
            Some(growth) => format!(
                ", {} in {} ({}/s)",
                change(growth.bytes),
                duration(growth.span_ns),
                change(growth.bytes_per_second)
            ),
            None if self.peak_resident_bytes.is_none() => String::new(),
            None if self.missed_peak(footprint).is_some() => " at the fullest reading".to_owned(),
            None => " at the peak".to_owned(),
        };
        format!("{name}, {who}: {} resident{when}", bytes(footprint.resident_bytes))
    }

    fn missed_peak(&self, footprint: &Footprint) -> Option<u64> {
        // The kernel's mark counts shared libraries in full.
        self.peak_resident_bytes.filter(|&peak| peak > footprint.resident_bytes + (peak / 20).max(4 << 20))
    }

    fn parts(&self, footprint: &Footprint) -> Block {
        let changes = self.growth.as_ref().map(|growth| growth.parts.named());
        let mut parts: Vec<_> = footprint.parts.named().into_iter().enumerate().collect();
        parts.sort_by_key(|(_, (_, bytes))| Reverse(*bytes));
        let rows = parts.into_iter().map(|(index, (name, size))| {
            let share = size.unwrap_or(0) as f64 / footprint.resident_bytes.max(1) as f64;
            let grew = changes.map(|changes| known(changes[index].1, change));
            [name.to_owned(), known(size, bytes)].into_iter().chain(grew).chain([bar(share, BAR_CELLS)]).collect()
        });
        let header = ["part", "resident"].into_iter().chain(changes.map(|_| "change")).chain([""]);
        table(header.collect(), 1, rows)
    }

    fn processes(&self, footprint: &Footprint) -> Option<Block> {
        let grew = |process: &ProcessFootprint| {
            self.growth.as_ref()?.processes.iter().find(|grown| grown.pid == process.pid).map(|grown| grown.bytes)
        };
        let any = |figure: fn(&ProcessFootprint) -> Option<u64>| {
            footprint.processes.iter().any(|process| figure(process).is_some())
        };
        let columns: [(&str, bool, Cell<'_>); 8] = [
            ("process", true, &|process| process.name.clone()),
            ("id", true, &|process| process.pid.to_string()),
            ("its share", true, &|process| bytes(process.proportional_bytes)),
            ("change", self.growth.is_some(), &|process| known(grew(process), change)),
            ("private", true, &|process| bytes(process.private_bytes)),
            ("shared", true, &|process| bytes(process.shared_bytes)),
            ("copied from parent", any(|process| process.copied_bytes), &|process| known(process.copied_bytes, bytes)),
            ("heap, freed", any(|process| process.heap_freed_bytes), &|process| known(process.heap_freed_bytes, bytes)),
        ];
        let shown = || columns.iter().filter(|(_, is_shown, _)| *is_shown);
        let mut processes: Vec<_> = footprint.processes.iter().collect();
        processes.sort_by_key(|process| Reverse(grew(process)));
        let rows =
            processes.iter().take(MOST_PROCESSES).map(|process| shown().map(|(_, _, cell)| cell(process)).collect());
        (processes.len() > 1).then(|| table(shown().map(|(name, ..)| *name).collect(), 0, rows))
    }

    fn notes(&self, footprint: &Footprint) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(peak) = self.missed_peak(footprint) {
            notes.push(format!("The peak of {} was too short to be read.", bytes(peak)));
        }
        if footprint.unread_processes > 0 {
            let others = count(footprint.unread_processes);
            notes.push(format!("Processes that you may not look at are left out: {others}. Try sudo."));
        }
        let owners = footprint.owners.iter().filter(|owner| owner.bytes > footprint.resident_bytes / 20);
        notes.extend(owners.map(|owner| {
            format!(
                "{} of other anonymous memory belongs to {}; its inside is not known.",
                bytes(owner.bytes),
                owner.name
            )
        }));
        match (footprint.why_unknown, &footprint.heap) {
            (Some(why), _) => notes.push(format!("Parts with a dash count as other anonymous, since {}.", why.text())),
            (None, None) => notes.push("No heap of glibc's malloc was found.".to_owned()),
            (None, Some(heap)) if heap.is_estimate => {
                notes
                    .push("The heap was changing, so its figures are estimates from two walks that agreed.".to_owned());
            }
            (None, Some(_)) => {}
        }
        if footprint.lazy_free_bytes > 0 {
            notes.push(format!(
                "MADV_FREE has left {} for the kernel to take when it needs to.",
                bytes(footprint.lazy_free_bytes)
            ));
        }
        match &footprint.processes[..] {
            [only] => {
                notes.push(format!("{} is private; other processes map the rest too.", bytes(only.private_bytes)))
            }
            all if all.len() > MOST_PROCESSES => notes.push(format!("--json lists all {} processes.", all.len())),
            _ => {}
        }
        let swapped = Some(footprint.swapped_bytes).filter(|&swapped| swapped > 0).map_or("nothing".to_owned(), bytes);
        notes
            .push(format!("Page tables take another {}, and {swapped} is in swap.", bytes(footprint.page_table_bytes)));
        notes
    }
}

type Cell<'a> = &'a dyn Fn(&ProcessFootprint) -> String;

fn files_and_segments(footprint: &Footprint) -> Option<Block> {
    use MappingPurpose::{File, Hugetlb, Memfd, Shared};
    let is_one = |mapping: &&Mapping| match mapping.purpose {
        File | Memfd => mapping.name.is_some(),
        purpose => matches!(purpose, Shared | Hugetlb),
    };
    let large = footprint
        .mappings
        .iter()
        .filter(is_one)
        .filter(|mapping| mapping.resident_bytes > footprint.resident_bytes / 50);
    let row = |mapping: &Mapping| {
        let name = mapping.name.clone().unwrap_or_else(|| "(no name)".to_owned());
        vec![mapping.purpose.key().to_owned(), bytes(mapping.resident_bytes), bytes(mapping.size_bytes), name]
    };
    let rows: Vec<_> = large.take(MOST_MAPPINGS).map(row).collect();
    (!rows.is_empty()).then(|| table(vec!["mapping", "resident", "size", "name"], 1, rows.into_iter()))
}

fn block_sizes(footprint: &Footprint) -> Option<Block> {
    let large =
        footprint.heap.as_ref()?.blocks.iter().filter(|blocks| blocks.resident_bytes > footprint.resident_bytes / 20);
    let row = |blocks: &Blocks| {
        let (smallest, largest) = (bytes(blocks.smallest_bytes), bytes(blocks.largest_bytes));
        let size = if smallest == largest { smallest } else { format!("{smallest} to {largest}") };
        vec![size, bytes(blocks.resident_bytes), counted(blocks.count, "block")]
    };
    let rows: Vec<_> = large.take(MOST_BLOCK_SIZES).map(row).collect();
    (!rows.is_empty()).then(|| table(vec!["in use, by size", "resident", ""], 0, rows.into_iter()))
}

fn table(header: Vec<&str>, last_word_columns: usize, rows: impl Iterator<Item = Vec<String>>) -> Block {
    Block::Table(Table::new(&header, 1, last_word_columns, rows))
}

fn change(gain: i64) -> String {
    format!("{}{}", ["-", "", "+"][(gain.signum() + 1) as usize], bytes(gain.unsigned_abs()))
}
