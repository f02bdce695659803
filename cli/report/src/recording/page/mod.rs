//! A range as one self-contained page.
//!
//! The account and the tables are plain HTML. The pictures are drawn by scripts from data in the page; they put names
//! into the document only as text.

mod heat;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::Write;

use serde_json::{Value, json};

use super::flame::{Flame, identity};
use super::overhead::Sort;
use super::report::Report;
use crate::account::{StatText, Work, findings};
use crate::document::{self, Block};
use crate::html::{self, escape};
use faultline_account::names::ShortNames;
use faultline_account::text::{bytes, count, duration, known, printable, quantity};
use faultline_account::{Measurement, Row, VirtualClock};
use faultline_recording::TimeRange;

const STYLE: &str = include_str!("page.css");
const PICTURES: &str = include_str!("pictures.html");
const SCRIPTS: [&str; 4] =
    [include_str!("common.js"), include_str!("timeline.js"), include_str!("flame.js"), include_str!("latency.js")];
/// Narrower bars would need a zoom of 5,000 times to be seen.
const LEAST_FLAME_SHARE: f64 = 0.0002;
/// Functions that are too rare for a bar can be searched for until there are this many in all.
const MOST_FINDABLE: usize = 10_000;

/// The page, with up to `limit` rows in each table.
pub fn page(range: &TimeRange<'_>, sort: Sort, limit: usize) -> serde_json::Result<String> {
    let report = Report::of(range, sort, limit);
    let provenance = &range.recording.provenance;
    let scope: Vec<_> = report.scope().map(Block::Verdict).into_iter().collect();
    let text = StatText { evidence: report.evidence(), colour: false, width: usize::MAX, is_verbose: true };
    let titled = |(title, blocks): (&str, Vec<Block>)| std::iter::once(Block::Heading(title.into())).chain(blocks);
    let caveats = (!range.measurement.caveats.is_empty()).then(|| Block::Notes(range.measurement.caveats.clone()));
    let sites = [report.moment_blocks(usize::MAX), report.culprit_blocks(), report.site_blocks(usize::MAX)];
    let tables = [
        report.code_blocks(),
        report.fault_blocks(),
        text.tables().flat_map(titled).collect(),
        report.rule_blocks(),
        report.provenance_blocks(),
        report.limit_blocks(usize::MAX),
    ];
    let body = [
        format!("<style>\n{STYLE}</style>"),
        document::html(&scope),
        document::html(&findings::blocks(&report.diagnosis)),
        tiles(&report),
        document::html(&[Block::Heading("Where the time went".to_owned())]),
        account(&range.measurement),
        document::html(caveats.as_slice()),
        format!("<div class=\"tables\">{}</div>", sites.map(|blocks| document::html(&blocks)).concat()),
        PICTURES.to_owned(),
        format!("<div class=\"tables\">{}</div>", tables.map(|blocks| document::html(&blocks)).concat()),
        html::data("data", &picture_data(range))?,
    ];
    Ok(html::page(&provenance.subject.join(" "), &body.join("\n"), &SCRIPTS.concat()))
}

fn picture_data(range: &TimeRange<'_>) -> Value {
    let measurement = &range.measurement;
    let work = Work::of(measurement);
    let rows: Vec<_> = coloured_rows(measurement).filter(|(row, _)| work.share(row) > Some(0.0)).collect();
    let names: HashMap<_, _> = work.rows().map(|view| (view.row, view.name)).collect();
    let steps = range.deltas().into_iter().map(|step| {
        let ns: Vec<u64> = rows.iter().map(|(row, _)| step.account.get(row).unwrap_or(0)).collect();
        json!({
            "wall": step.range_ns.end - step.range_ns.start, "virtual": step.virtual_ns, "rows": ns,
            "faults": step.faults, "accesses": step.accesses, "resident": step.slice.resident_bytes,
        })
    });

    let faults = &measurement.faults;
    json!({
        "startWall": range.range_ns.start,
        "startVirtual": range.before.and_then(|before| before.measurement.virtual_ns).unwrap_or(0),
        "virtualName": virtual_name(measurement),
        "rows": rows.iter().map(|(row, colour)| json!({"key": row.key(), "name": names.get(row), "colour": colour})).collect::<Vec<_>>(),
        "steps": steps.collect::<Vec<_>>(),
        "heat": heat::HeatMap::of(range),
        "hasEvents": range.dropped_events().is_some(),
        "flame": flame_data(range),
        "latency": faults.histogram.as_ref().map(|histogram| {
            json!({"buckets": histogram, "marks": {"p50": faults.p50_ns, "p99": faults.p99_ns, "max": faults.max_ns}})
        }),
    })
}

/// The bars, and every function that a search can find, drawn or not.
fn flame_data(range: &TimeRange<'_>) -> Value {
    let flame = Flame::of(range.recording, &range.stacks(), LEAST_FLAME_SHARE);
    let least_samples = (flame.samples as f64 * LEAST_FLAME_SHARE) as u64;
    let mut functions: Vec<_> = flame.functions().collect();
    functions.sort_by_key(|&(_, total)| Reverse(total));
    functions.truncate(functions.partition_point(|&(_, total)| total >= least_samples).max(MOST_FINDABLE));
    let names = ShortNames::of(functions.iter().map(|(frame, _)| frame.function.as_str()));
    let numbers: HashMap<_, _> = functions.iter().map(|(frame, _)| identity(frame)).zip(0..).collect();
    let frames = functions.iter().map(|&(frame, total)| {
        let (name, whole) = (printable(&names.get(&frame.function)), printable(&frame.function));
        json!({
            "whole": (whole != name).then_some(whole), "name": name,
            "place": printable(frame.file.as_ref().unwrap_or(&frame.binary)),
            "inlined": frame.inlined, "kernel": frame.kernel, "total": total,
        })
    });
    let bars = flame
        .bars
        .iter()
        .map(|bar| json!([numbers[&identity(bar.frame)], bar.depth, bar.start, bar.samples, bar.phase]));
    json!({
        "samples": flame.samples, "period": range.period_ns(),
        "frames": frames.collect::<Vec<_>>(), "bars": bars.collect::<Vec<_>>(),
    })
}

fn virtual_name(measurement: &Measurement) -> &'static str {
    match measurement.virtual_clock {
        VirtualClock::VirtualTsc => "virtual time",
        VirtualClock::ThreadCpu => "CPU time",
    }
}

fn coloured_rows(measurement: &Measurement) -> impl Iterator<Item = (&Row, &'static str)> {
    html::row_colours(measurement.account.rows().map(|(row, _)| row))
}

/// The few figures that a reader looks for first. One that was not measured has no tile.
fn tiles(report: &Report<'_>) -> String {
    let (result, measurement) = (&report.result, report.measurement);
    let wall_ns = result.wall_ns().unwrap_or(measurement.span_ns);
    let error = measurement.virtual_error_ns.map(|ns| format!(" <small>±{}</small>", duration(ns)));
    let populated = measurement.faults.populated.unwrap_or(0);
    let tiles = [
        ("wall time", Some(duration(wall_ns))),
        (virtual_name(measurement), measurement.virtual_ns.map(|ns| duration(ns) + &error.unwrap_or_default())),
        ("accesses", result.accesses().map(|accesses| quantity(accesses as f64))),
        (
            "accesses a second",
            result.accesses().map(|accesses| quantity(accesses as f64 * 1e9 / wall_ns.max(1) as f64)),
        ),
        ("page faults", measurement.faults.count.map(|seen| count(seen.saturating_add(populated)))),
        ("fault p99", measurement.faults.p99_ns.map(duration)),
        ("peak resident", result.peak_resident_bytes().map(bytes)),
        ("in huge pages", result.huge_bytes().map(bytes)),
    ];
    let tile = |(name, value): (&str, Option<String>)| Some(format!("<div><b>{}</b>{name}</div>", value?));
    format!("<div class=\"tiles\">{}</div>", tiles.into_iter().filter_map(tile).collect::<String>())
}

fn account(measurement: &Measurement) -> String {
    let work = Work::of(measurement);
    let colours: HashMap<_, _> = coloured_rows(measurement).collect();
    let largest = work.largest().and_then(|row| work.share(row)).unwrap_or(1.0);
    let share_name = if work.is_program() { "of time at work" } else { "share" };
    let mut table = format!(
        "<div class=\"scroll\"><table id=\"account\" class=\"name-first\"><tr><th>row</th><th class=\"figure\">time</th>\
         <th class=\"figure\">{share_name}</th><th class=\"figure\">error</th><th>found by</th><th></th></tr>\n"
    );
    for view in work.rows() {
        let accuracy = measurement.accuracy.get(view.row).filter(|_| view.ns.is_some());
        let error = accuracy.filter(|accuracy| accuracy.error_ns > 0).map(|accuracy| duration(accuracy.error_ns));
        let figures = match view.is_unmatched {
            true => "<td colspan=\"5\">no rule matched</td>".to_owned(),
            false => format!(
                "<td class=\"figure\">{time}</td><td class=\"figure\">{share}</td><td class=\"figure detail\">{error}</td>\
                 <td class=\"detail\">{method}</td><td class=\"bar\"><span style=\"width:{width:.2}%;background:{colour}\"></span></td>",
                time = known(view.ns, duration),
                share = known(view.share, |share| format!("{:.1}%", 100.0 * share)),
                error = error.map(|error| format!("±{error}")).unwrap_or_default(),
                method = accuracy.map_or_else(|| "not measured".to_owned(), |accuracy| accuracy.method.to_string()),
                width = 100.0 * view.share.unwrap_or(0.0) / largest,
                colour = colours[view.row],
            ),
        };
        let _ = writeln!(
            table,
            "<tr{faint}><td>{name}</td>{figures}</tr>",
            faint = if view.share < Some(0.001) { " class=\"detail\"" } else { "" },
            name = escape(view.name),
        );
    }
    table + "</table></div>"
}
