//! What `stat` prints without `-v`: the answer and the rows that matter, in one screen.

use std::cmp::Reverse;

use faultline_account::Row;
use faultline_account::text::counted;
use faultline_findings::Diagnosis;

use super::{RowView, StatText, Work, findings};
use crate::document::wrap;
use crate::outcome::OutcomeText;

const MOST_LINES: usize = 25;
/// A row matters from this share of the time at work.
const LEAST_SHARE: f64 = 0.02;
/// What a replay always shows.
const REPLAY_ROWS: [Row; 5] = [Row::Parse, Row::Hash, Row::Access, Row::FaultTrace, Row::FaultGuest];
/// The lines of a replay's result: its checksum, and its digest or what it touched.
const RESULT_LINES: usize = 2;

/// The most of each thing that is shown.
#[derive(Clone, Copy)]
struct Room {
    findings: usize,
    rows: usize,
    caveats: usize,
}

/// What gives way, in turn, until the rest fits.
const ROOMS: [Room; 7] = [
    Room { findings: 3, rows: 10, caveats: 3 },
    Room { findings: 3, rows: 5, caveats: 3 },
    Room { findings: 2, rows: 5, caveats: 2 },
    Room { findings: 2, rows: 3, caveats: 1 },
    Room { findings: 1, rows: 3, caveats: 1 },
    Room { findings: 1, rows: 3, caveats: 0 },
    Room { findings: 1, rows: 0, caveats: 0 },
];

impl StatText<'_> {
    pub(super) fn summary(&self) -> Vec<String> {
        let diagnosis = self.diagnosis();
        let layouts = ROOMS.into_iter().map(|room| self.summary_in(room, &diagnosis));
        layouts.reduce(|fuller, next| if fuller.len() <= MOST_LINES { fuller } else { next }).unwrap_or_default()
    }

    fn summary_in(&self, room: Room, diagnosis: &Diagnosis) -> Vec<String> {
        let caveats = &self.evidence.measurement.caveats;
        let result =
            self.evidence.outcome.map(|outcome| OutcomeText(outcome).details().to_string()).unwrap_or_default();
        let mut account = self.account_lines(&self.chief_rows(room.rows));
        account.extend(result.lines().take(RESULT_LINES).map(str::to_owned));
        let doubts = caveats.iter().take(room.caveats).map(|caveat| wrap(caveat, "- ", "  ", self.width));
        let mut closing: Vec<_> = doubts.collect::<Vec<_>>().join("\n").lines().map(str::to_owned).collect();
        let left_out =
            [(diagnosis.findings.len(), room.findings, "more finding"), (caveats.len(), room.caveats, "more remark")];
        let left_out = left_out
            .iter()
            .filter(|(all, shown, _)| all > shown)
            .map(|(all, shown, what)| counted((all - shown) as u64, what) + " and ");
        closing.push(self.paint("2", format!("-v shows {}every table.", left_out.collect::<String>())));
        let answer =
            [findings::answer(diagnosis, room.findings, self.width), findings::notes(&diagnosis.notes, self.width)]
                .concat();
        let parts = [vec![self.heading()], answer, account, closing];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(&String::new())
    }

    /// The `most` largest rows, and those that must be there, in the account's order.
    fn chief_rows(&self, most: usize) -> Vec<RowView<'_>> {
        let work = Work::of(self.evidence.measurement);
        let is_fixed = |view: &RowView<'_>| view.is_unmatched || !work.is_program() && REPLAY_ROWS.contains(view.row);
        let (mut rows, mut others): (Vec<_>, Vec<_>) = work.rows().partition(is_fixed);
        others.retain(|view| view.share >= Some(LEAST_SHARE));
        others.sort_by_key(|view| Reverse(view.ns));
        rows.extend(others.into_iter().take(most.saturating_sub(rows.len())));
        rows.sort_by_key(|view| view.row);
        rows
    }
}
