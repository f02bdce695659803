//! A range as one self-contained page.
//!
//! The account and the tables are plain HTML. The pictures are drawn by scripts from data in the page; they put names
//! into the document only as text.

mod heat;

use std::collections::HashMap;
use std::fmt::Write;

use serde_json::{Value, json};

use super::flame::Flame;
use super::overhead::Sort;
use super::report::Report;
use crate::account::Work;
use crate::document::{self, Block};
use crate::html::{self, escape};
use faultline_account::names::short_name;
use faultline_account::text::{bytes, count, duration, known, printable, quantity};
use faultline_account::{Measurement, Row, VirtualClock};
use faultline_recording::TimeRange;

const STYLE: &str = include_str!("page.css");
const PICTURES: &str = include_str!("pictures.html");
const SCRIPTS: [&str; 4] =
    [include_str!("common.js"), include_str!("timeline.js"), include_str!("flame.js"), include_str!("latency.js")];
/// Narrower bars would need a zoom of 5,000 times to be seen.
const LEAST_FLAME_SHARE: f64 = 0.0002;

/// The page, with up to `limit` rows in each table.
pub fn page(range: &TimeRange<'_>, sort: Sort, limit: usize) -> serde_json::Result<String> {
    let report = Report::of(range, sort, limit);
    let provenance = &range.recording.provenance;
    let mut lead = vec![Block::Paragraph(format!("{} · {}", provenance.started, provenance.machine))];
    lead.extend(report.scope().map(Block::Verdict));
    let (mut summary, beside): (Vec<_>, Vec<_>) = report.with_account(false, |account| {
        let titled = |(title, blocks): (&str, Vec<Block>)| std::iter::once(Block::Heading(title.into())).chain(blocks);
        (crate::account::findings::blocks(&account.diagnosis()), account.tables().flat_map(titled).collect())
    });
    summary.extend(report.site_advice().map(Block::Verdict));
    summary.push(Block::Heading("Where the time went".to_owned()));
    let caveats = (!range.measurement.caveats.is_empty()).then(|| Block::Notes(range.measurement.caveats.clone()));
    let tables = [report.code_blocks(), report.fault_blocks(), report.rule_blocks(), report.provenance_blocks()];
    let body = [
        format!("<style>\n{STYLE}</style>"),
        document::html(&lead),
        tiles(&report),
        document::html(&summary),
        account(&range.measurement),
        document::html(caveats.as_slice()),
        format!("<div class=\"sites\">{}</div>", document::html(&report.site_blocks())),
        document::html(&beside),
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
    let steps = range.deltas().map(|step| {
            let ns: Vec<u64> = rows.iter().map(|(row, _)| step.account.get(row).unwrap_or(0)).collect();
            let wall_ns = step.range_ns.end - step.range_ns.start;
            json!({"wall": wall_ns, "virtual": step.virtual_ns, "rows": ns, "faults": step.faults, "accesses": step.accesses})
        });

    let flame = Flame::of(range.recording, &range.stacks(), LEAST_FLAME_SHARE);
    let mut frames = Vec::new();
    let mut numbers = HashMap::new();
    let bars = flame.bars.iter().map(|bar| {
            let frame = bar.frame;
            let number = *numbers.entry((&frame.function, &frame.file, frame.inlined)).or_insert_with(|| {
                let place = printable(frame.file.as_ref().unwrap_or(&frame.binary));
                let name = printable(&short_name(&frame.function));
                frames.push(json!({"name": name, "place": place, "inlined": frame.inlined, "kernel": frame.kernel, "total": flame.total(frame)}));
                frames.len() - 1
            });
            json!([number, bar.depth, bar.start, bar.samples, bar.phase])
        });
    let bars: Vec<Value> = bars.collect();

    let faults = &measurement.faults;
    json!({
        "startWall": range.range_ns.start,
        "startVirtual": range.before.and_then(|before| before.measurement.virtual_ns).unwrap_or(0),
        "virtualName": virtual_name(measurement),
        "rows": rows.iter().map(|(row, colour)| json!({"name": row.key(), "colour": colour})).collect::<Vec<_>>(),
        "steps": steps.collect::<Vec<_>>(),
        "heat": heat::HeatMap::of(range),
        "hasEvents": range.dropped_events().is_some(),
        "flame": {"samples": flame.samples, "period": range.period_ns(), "frames": frames, "bars": bars},
        "latency": faults.histogram.as_ref().map(|histogram| {
            json!({"buckets": histogram, "marks": {"p50": faults.p50_ns, "p99": faults.p99_ns, "max": faults.max_ns}})
        }),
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
    let tiles = [
        ("wall time", Some(duration(wall_ns))),
        (virtual_name(measurement), measurement.virtual_ns.map(duration)),
        ("accesses", result.accesses().map(|accesses| quantity(accesses as f64))),
        (
            "accesses a second",
            result.accesses().map(|accesses| quantity(accesses as f64 * 1e9 / wall_ns.max(1) as f64)),
        ),
        ("page faults", measurement.faults.count.map(count)),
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
        "<div class=\"scroll\"><table id=\"account\"><tr><th></th><th>row</th><th class=\"figure\">time</th>\
         <th class=\"figure\">{share_name}</th><th class=\"figure\">error</th><th>found by</th><th></th></tr>\n"
    );
    let mut last_group = None;
    for view in work.rows() {
        let group = if last_group.replace(view.row.group()) == Some(view.row.group()) { "" } else { view.group_name() };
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
            "<tr{faint}><th>{group}</th><td>{name}</td>{figures}</tr>",
            faint = if view.share < Some(0.001) { " class=\"detail\"" } else { "" },
            name = escape(view.name),
        );
    }
    table + "</table></div>"
}
