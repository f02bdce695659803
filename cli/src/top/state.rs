//! What `top` knows, and how news and keys change it. Nothing here measures or draws.

use std::time::Duration;

use faultline_account::{Measurement, Residency, Samples};
use faultline_server::api::CacheStatus;

use super::history::History;
use super::hottest::Hottest;
use crate::target::{Progress, Reading};

/// How far back the charts look when they do not show the whole run.
pub(super) const RECENT: Duration = Duration::from_secs(30);

/// A line of the list of jobs. A local run is the only job.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Job {
    /// The daemon's id for it, or the id of the process.
    pub(super) id: u64,
    pub(super) stage: Stage,
    /// Its traces or its command: a user's text.
    pub(super) name: String,
    /// Whether it is a command or process, which has no trace to get through.
    pub(super) is_program: bool,
    pub(super) progress: Progress,
    /// Why it failed.
    pub(super) error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Running,
    Queued,
    /// With the word for how.
    Ended(&'static str),
}

/// One look at everything.
#[derive(Debug, Default)]
pub(super) struct News {
    pub(super) jobs: Vec<Job>,
    pub(super) caches: Option<CacheStatus>,
    /// A job's id, and its measurement or why there is none.
    pub(super) reading: Option<(u64, Result<Reading, String>)>,
    pub(super) footprint: Option<Residency>,
    /// The samples of that job since the news before.
    pub(super) samples: Vec<Samples>,
}

/// What a screen shows that has no room for everything. A wide one has the account beside either of the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Page {
    #[default]
    Account,
    Functions,
    Charts,
}

impl Page {
    /// The page after this one. On a wide screen the first page has the functions already.
    pub(super) fn next(self, is_wide: bool) -> Self {
        match self {
            Self::Account if !is_wide => Self::Functions,
            Self::Account | Self::Functions => Self::Charts,
            Self::Charts => Self::Account,
        }
    }
}

/// What a key can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Choice {
    PreviousJob,
    NextJob,
    Page,
    Help,
    Zoom,
    Pause,
}

/// What has been seen of the selected job.
#[derive(Clone, Debug, Default)]
pub(super) struct Watched {
    pub(super) total: Option<Measurement>,
    /// The last interval.
    pub(super) latest: Option<Measurement>,
    pub(super) history: History,
    pub(super) hottest: Hottest,
    pub(super) footprint: Option<Residency>,
    /// Why it cannot be measured.
    pub(super) refusal: Option<String>,
}

/// The figures on the screen.
#[derive(Clone, Debug, Default)]
pub(super) struct Figures {
    /// Those that run, those that wait, then those that have ended, newest first. Each has its accesses per second:
    /// over the last interval while it runs, else over all of it.
    pub(super) jobs: Vec<(Job, Option<f64>)>,
    /// Whether `jobs` is known yet.
    pub(super) is_listed: bool,
    pub(super) selected: Option<u64>,
    pub(super) watched: Watched,
    pub(super) caches: Option<CacheStatus>,
}

#[derive(Debug, Default)]
pub(super) struct State {
    /// What is being looked at: a user's text.
    pub(super) title: String,
    /// Whether quitting ends a run that is still going.
    pub(super) owns_run: bool,
    pub(super) colour: bool,
    pub(super) page: Page,
    pub(super) is_wide: bool,
    pub(super) shows_help: bool,
    /// Whether the charts show only what is [`RECENT`].
    pub(super) zoomed: bool,
    live: Figures,
    /// What the screen shows while it is paused.
    frozen: Option<Figures>,
    /// The user named a job or chose one that does not run, so the selection does not move on to one that runs.
    pinned: bool,
}

impl State {
    pub(super) fn new(title: String, owns_run: bool, colour: bool) -> Self {
        Self { title, owns_run, colour, ..Self::default() }
    }

    /// Selects a job before any is listed, and keeps it selected.
    pub(super) fn pin(&mut self, id: u64) {
        (self.live.selected, self.pinned) = (Some(id), true);
    }

    pub(super) fn figures(&self) -> &Figures {
        self.frozen.as_ref().unwrap_or(&self.live)
    }

    pub(super) fn is_paused(&self) -> bool {
        self.frozen.is_some()
    }

    /// The job that should be measured.
    pub(super) fn wanted(&self) -> Option<u64> {
        self.live.selected
    }

    pub(super) fn learn(&mut self, news: News) {
        let live = &mut self.live;
        live.list(news.jobs);
        live.caches = news.caches;
        if live.selected.is_none() {
            live.select(0);
        }
        match news.reading {
            Some((id, Ok(reading))) if Some(id) == live.selected => {
                live.watched.hottest.add(&news.samples);
                live.watched.add(reading, news.footprint);
            }
            Some((id, Err(refusal))) if Some(id) == live.selected => live.watched.refusal = Some(refusal),
            _ => {}
        }
        let first = live.jobs.first().map(|(job, _)| job);
        let moves_on = live.job().is_none_or(|job| {
            !self.pinned && job.stage != Stage::Running && first.is_some_and(|first| first.stage == Stage::Running)
        });
        if moves_on {
            self.pinned = false;
            live.select(0);
        }
    }

    pub(super) fn choose(&mut self, choice: Choice) {
        match choice {
            Choice::PreviousJob | Choice::NextJob => {
                self.frozen = None;
                let step = if choice == Choice::NextJob { 1 } else { -1 };
                let index = self.live.position().unwrap_or(0).saturating_add_signed(step);
                self.live.select(index.min(self.live.jobs.len().saturating_sub(1)));
                self.pinned = self.live.job().is_some_and(|job| job.stage != Stage::Running);
            }
            Choice::Page => self.page = self.page.next(self.is_wide),
            Choice::Help => self.shows_help = !self.shows_help,
            Choice::Zoom => self.zoomed = !self.zoomed,
            Choice::Pause => self.frozen = self.frozen.is_none().then(|| self.live.clone()),
        }
    }
}

impl Figures {
    /// Where the selected job is in the list.
    pub(super) fn position(&self) -> Option<usize> {
        self.jobs.iter().position(|(job, _)| Some(job.id) == self.selected)
    }

    pub(super) fn job(&self) -> Option<&Job> {
        self.position().map(|index| &self.jobs[index].0)
    }

    /// The selected job's last interval, while it runs.
    pub(super) fn now(&self) -> Option<&Measurement> {
        self.watched.latest.as_ref().filter(|_| self.job().is_some_and(|job| job.stage == Stage::Running))
    }

    fn select(&mut self, index: usize) {
        let id = self.jobs.get(index).map(|(job, _)| job.id);
        if id != self.selected {
            (self.selected, self.watched) = (id, Watched::default());
        }
    }

    fn list(&mut self, mut jobs: Vec<Job>) {
        jobs.sort_by_key(|job| match job.stage {
            Stage::Running => (0, job.id),
            Stage::Queued => (1, job.id),
            Stage::Ended(_) => (2, !job.id),
        });
        let rate = |job: &Job| {
            let is_earlier = |old: &&Job| old.id == job.id && old.progress.elapsed_ns < job.progress.elapsed_ns;
            let running = self.jobs.iter().map(|(old, _)| old).take_while(|old| old.stage == Stage::Running);
            let then = running.filter(|_| job.stage == Stage::Running).find(is_earlier);
            let then = then.map_or_else(Progress::default, |old| old.progress);
            let accesses = job.progress.accesses?.saturating_sub(then.accesses.unwrap_or(0));
            let elapsed_ns = job.progress.elapsed_ns? - then.elapsed_ns.unwrap_or(0);
            (elapsed_ns > 0).then(|| accesses as f64 * 1e9 / elapsed_ns as f64)
        };
        let rates: Vec<Option<f64>> = jobs.iter().map(rate).collect();
        self.is_listed = true;
        self.jobs = jobs.into_iter().zip(rates).collect();
    }
}

impl Watched {
    fn add(&mut self, reading: Reading, footprint: Option<Residency>) {
        self.footprint = footprint.or(self.footprint);
        let Some(measurement) = reading.measurement else { return };
        self.history.push(&measurement, reading.accesses);
        if self.total.as_ref().map_or(0, |earlier| earlier.span_ns) < measurement.span_ns {
            self.latest = self.total.as_ref().map(|earlier| measurement.since(earlier));
            self.total = Some(measurement);
        }
    }
}
