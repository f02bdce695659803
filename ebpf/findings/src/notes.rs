//! What the account shows beside the findings, and the next command to run.
//!
//! Each note must be true of this run, and each command must be able to give an answer on this host.

use faultline_account::footprint::Unknown;
use faultline_account::text::{bytes, printable, shell_word};
use faultline_account::{Group, Probes, Row, SmallPageCause, ThreadRole};

use crate::evidence::ALLOCATORS_CALLS;
use crate::{Cause, Evidence, Finding, Verdict};

/// The share of the time at work from which waiting for a CPU is named.
const CROWDED: f64 = 0.25;
/// With less than this of one thread's time at work, the program mostly sleeps.
const SLEEPY: f64 = 0.5;
/// Far more than a TLB covers in small pages.
const BEYOND_THE_TLB: u64 = 64 << 20;
/// From this size, memory that was not read is worth a look.
const LARGE_HEAP: u64 = 256 << 20;
/// A longer command line is not repeated.
const LONGEST_TARGET: usize = 48;

/// A remark, perhaps with a command to paste.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// The remark.
    pub text: String,
    /// The command that it leads to.
    pub command: Option<String>,
}

fn said(text: impl Into<String>) -> Note {
    Note { text: text.into(), command: None }
}

fn with(text: impl Into<String>, command: String) -> Note {
    Note { text: text.into(), command: Some(format!("faultline {command}")) }
}

pub(crate) fn of(evidence: &Evidence<'_>, verdict: Verdict, findings: &[Finding]) -> Vec<Note> {
    let mut notes = Vec::from_iter(waiting(evidence));
    let is_cold = evidence.outcome.and_then(|outcome| outcome.trace_cached_share).is_some_and(|share| share < 0.9);
    notes
        .extend(is_cold.then(|| {
            said("The trace was not cached, which in a virtual machine slows the first access to each page.")
        }));
    let has = |causes: &[Cause]| findings.iter().any(|finding| causes.contains(&finding.cause));
    match verdict {
        Verdict::TooShort | Verdict::NoCure => {}
        Verdict::Unknown if evidence.measurement.probes == Probes::Fallback => {
            notes.push(with("To get the probes:", "doctor".to_owned()));
        }
        Verdict::Causes if !evidence.is_program() => {
            if has(&[Cause::FirstTouch]) && evidence.offers_huge_pages {
                notes.push(vary(evidence, "To see what huge pages are worth:", "thp=none,madvise"));
            }
        }
        Verdict::Causes => {
            if has(&[Cause::Growth, Cause::FreedButHeld, Cause::HugePadding]) {
                notes.push(with("To see what holds the memory:", format!("footprint {}", target(evidence))));
            } else if has(&[Cause::RepeatFaults, Cause::FirstTouch, Cause::ReadBeforeWrite, Cause::GarbageCollection])
                || findings.iter().any(|finding| finding.cure == ALLOCATORS_CALLS)
            {
                notes.push(tune(evidence, "To try settings that need no change to the code:"));
            }
        }
        _ if evidence.is_program() => notes.extend(leading_row(evidence).into_iter().chain(tlb(evidence))),
        _ => notes.extend(leading_row(evidence)),
    }
    if findings.is_empty() {
        notes.extend(unread_heap(evidence));
    }
    notes
}

/// A heap that was too large to read beside the measuring may still be mostly freed.
fn unread_heap(evidence: &Evidence<'_>) -> Option<Note> {
    let footprint = evidence.program?.footprint.as_ref()?;
    let size = footprint.parts.other_anonymous;
    let text = || format!("Its {} of anonymous memory went unread. To see what holds that:", bytes(size));
    (footprint.why_unknown == Some(Unknown::Skipped) && size >= LARGE_HEAP)
        .then(|| with(text(), format!("footprint {}", target(evidence))))
}

fn waiting(evidence: &Evidence<'_>) -> Option<Note> {
    let (runqueue_ns, span_ns) = (evidence.row_ns(&[Row::Runqueue]), evidence.measurement.span_ns);
    let busy_ns = evidence.active_ns() + runqueue_ns + evidence.row_ns(&[Row::Probe]);
    let (busy, crowding) = (busy_ns as f64 / span_ns.max(1) as f64, runqueue_ns as f64 / busy_ns.max(1) as f64);
    if span_ns < crate::SHORTEST_NS {
        None
    } else if busy < SLEEPY {
        let percent = (100.0 * (1.0 - busy)).floor();
        Some(said(format!(
            "No thread had work for at least {percent}% of the run: it waits for input, a disk or timers."
        )))
    } else {
        let text = || format!("Threads wait for a CPU for {:.0}% of their time at work.", 100.0 * crowding);
        (crowding >= CROWDED && evidence.active_ns() >= crate::SHORTEST_NS).then(|| said(text()))
    }
}

/// Where the time goes, if not to memory.
fn leading_row(evidence: &Evidence<'_>) -> Option<Note> {
    let rows =
        evidence.measurement.account.measured().filter(|(row, _)| row.group() != Group::Waiting && **row != Row::Probe);
    let (row, _) = rows.max_by_key(|&(_, ns)| ns)?;
    let text = match row {
        row if !evidence.is_program()
            && let Some(note) = leading_in_replay(evidence, row) =>
        {
            return Some(note);
        }
        Row::Unexplained => return Some(with("To check the measuring:", "doctor".to_owned())),
        Row::UserOther => "Its own code takes longest.".to_owned(),
        Row::KernelOther => "Other system calls take longest.".to_owned(),
        row if row.group() == Group::User => format!("The phase {} takes longest.", printable(row.key())),
        _ => return None,
    };
    Some(match evidence.is_recorded {
        true => said(text),
        false => with(text + " To see the functions:", format!("record -o run.rec {}", target(evidence))),
    })
}

fn leading_in_replay(evidence: &Evidence<'_>, row: &Row) -> Option<Note> {
    let (measurement, trace) = (evidence.measurement, target(evidence));
    let format = evidence.outcome.and_then(|outcome| outcome.cpus.first()?.format.as_deref());
    let mut helpers = measurement.threads.iter().filter(|thread| thread.role == ThreadRole::Helper);
    let decompresses = helpers.any(|thread| thread.account.get(&Row::Parse) > measurement.virtual_ns);
    Some(match row {
        // Its raw form would be far larger, and no faster to replay.
        Row::Parse if format == Some("packed") => {
            with("Unpacking the trace leads. For its locality:", format!("inspect {trace}"))
        }
        Row::Parse if decompresses || format.is_some_and(|format| format != "raw") => {
            with("Parsing leads. A raw trace is fastest:", format!("convert {trace} -o raw.bin"))
        }
        Row::Parse => vary(evidence, "Decoding the trace leads, so little is left to gain:", "backend=noop,fast"),
        Row::Hash => vary(evidence, "Finding pages leads:", "backend=fast,map --vary hasher=fx,sip"),
        Row::Access => with("Guest accesses lead. For their locality:", format!("inspect {trace}")),
        Row::Tier => said("Moving pages between tiers leads. Try a larger --resident."),
        Row::KernelOther => vary(evidence, "Reads and other system calls lead:", "input=read,mmap"),
        _ => return None,
    })
}

fn vary(evidence: &Evidence<'_>, text: &str, options: &str) -> Note {
    with(text, format!("compare --vary {options} {}", target(evidence)))
}

/// Misses of the TLB pass for the program's own time, so only a trial can tell.
fn tlb(evidence: &Evidence<'_>) -> Option<Note> {
    let mappings = evidence.program.filter(|_| evidence.offers_huge_pages)?.mappings.iter();
    let unadvised = mappings.filter(|mapping| mapping.why_small_pages == Some(SmallPageCause::NotAdvised));
    let size = unadvised.fold(0u64, |sum, mapping| sum.saturating_add(mapping.resident_bytes));
    let text = || format!("TLB misses are not seen, and it holds {} in small pages. To try huge ones:", bytes(size));
    (size >= BEYOND_THE_TLB).then(|| tune(evidence, &text()))
}

fn tune(evidence: &Evidence<'_>, text: &str) -> Note {
    let target = Some(target(evidence)).filter(|target| target.starts_with("-- "));
    with(text, format!("tune {}", target.as_deref().unwrap_or("-- COMMAND")))
}

/// The words that name the same trace or program to another command.
fn target(evidence: &Evidence<'_>) -> String {
    // Only a parent learns how a process ended, so one with no ending was attached to.
    let attached = evidence.program.filter(|program| program.exit_status.or(program.signal).is_none());
    let words = evidence.subject.iter().map(|word| shell_word(word.as_str())).collect::<Vec<_>>().join(" ");
    // Standard input cannot be read a second time, and bytes that are not UTF-8 have been lost.
    let is_fit = (1..=LONGEST_TARGET).contains(&words.len()) && !words.contains('\u{fffd}');
    match (attached, evidence.is_program()) {
        (Some(_), _) if words.starts_with('-') && is_fit => words,
        (Some(attached), _) => format!("-p {}", attached.pid),
        (None, true) => format!("-- {}", if is_fit { &words } else { "COMMAND" }),
        (None, false) if is_fit && !matches!(evidence.subject, [one] if one == "-" || one == "standard input") => words,
        (None, false) => "TRACE".to_owned(),
    }
}
