//! Where each pane goes on a screen of a given size.

use ratatui::layout::Constraint::{Fill, Length, Min};
use ratatui::layout::{Layout, Rect, Size};

use super::state::Page;

/// Below this there is room for nothing but a request for more.
pub(super) const LEAST: Size = Size::new(40, 12);
/// From this width on, the account and the charts stand side by side.
const TWO_COLUMNS: u16 = 78;
/// From this height on, the right column holds both the charts and the functions.
const CHARTS_AND_FUNCTIONS: u16 = 26;
const FACTS_HEIGHT: u16 = 5;
pub(super) const FINDING_LINES: u16 = 3;

/// A pane that is not shown is empty.
#[derive(Debug, Default)]
pub(super) struct Panes {
    pub(super) title: Rect,
    pub(super) jobs: Rect,
    pub(super) findings: Rect,
    /// All that shows the selected job.
    pub(super) detail: Rect,
    pub(super) account: Rect,
    pub(super) notes: Rect,
    pub(super) timeline: Rect,
    pub(super) rates: Rect,
    pub(super) latency: Rect,
    pub(super) functions: Rect,
    pub(super) facts: Rect,
    pub(super) keys: Rect,
    /// Whether some panes take turns.
    pub(super) paged: bool,
}

pub(super) fn is_wide(screen: Rect) -> bool {
    screen.width >= TWO_COLUMNS
}

/// The panes for `jobs` jobs, `findings` findings and an account of `rows` rows, or `None` if the screen is too small.
pub(super) fn panes(screen: Rect, jobs: usize, findings: usize, rows: usize, page: Page) -> Option<Panes> {
    if screen.width < LEAST.width || screen.height < LEAST.height {
        return None;
    }
    let job_lines = jobs.clamp(1, usize::from(screen.height.saturating_sub(20) / 3).clamp(2, 8)) as u16;
    let gap = u16::from(screen.height >= 30);
    let finding_lines = FINDING_LINES * findings.min(usize::from(screen.height.saturating_sub(10) / 12)) as u16;
    let [title, jobs, findings, _, detail, keys] =
        Layout::vertical([Length(1), Length(1 + job_lines), Length(finding_lines), Length(gap), Fill(1), Length(1)])
            .areas(screen);
    let account = 1 + rows.min(usize::from(detail.height)) as u16;
    let mut panes = Panes { title, jobs, findings, detail, keys, paged: !is_wide(screen), ..Panes::default() };
    match (panes.paged, page) {
        (true, Page::Account) if detail.height < 2 * FACTS_HEIGHT + 2 => panes.place_figures(detail, account, 0),
        (true, Page::Account) => panes.place_figures(detail, account.min(detail.height - FACTS_HEIGHT), FACTS_HEIGHT),
        (true, Page::Functions) => panes.functions = detail,
        (true, Page::Charts) => panes.place_charts(detail),
        (false, _) => {
            let left = (screen.width * 2 / 5).clamp(34, 60);
            let [left, mut right] = Layout::horizontal([Length(left), Fill(1)]).spacing(2).areas(detail);
            // The facts go under the account where there is room for them and their heading, else under the charts.
            panes.place_figures(left, account, FACTS_HEIGHT + 1);
            if panes.facts.width < 40 || left.height <= account + FACTS_HEIGHT {
                panes.place_figures(left, account, 0);
                [right, panes.facts] = Layout::vertical([Fill(1), Length(FACTS_HEIGHT)]).areas(right);
            }
            panes.paged = right.height < CHARTS_AND_FUNCTIONS;
            if !panes.paged {
                [right, panes.functions] = Layout::vertical([Fill(2), Fill(1)]).areas(right);
                panes.place_charts(right);
            } else if page == Page::Charts {
                panes.place_charts(right);
            } else {
                [panes.timeline, panes.functions] = Layout::vertical([Fill(1), Fill(1)]).areas(right);
            }
        }
    }
    Some(panes)
}

impl Panes {
    fn place_figures(&mut self, area: Rect, account: u16, facts: u16) {
        [self.account, self.facts, self.notes] =
            Layout::vertical([Length(account), Length(facts), Fill(1)]).areas(area);
    }

    fn place_charts(&mut self, area: Rect) {
        let (rates, latency) = match area.height {
            ..7 => (2, 0),
            7..11 => (2, 3),
            11..22 => (2, area.height / 3),
            _ => (area.height / 6 * 2, area.height / 4),
        };
        [self.timeline, self.rates, self.latency] =
            Layout::vertical([Min(0), Length(rates), Length(latency)]).areas(area);
    }
}
