//! A single replay, command or process. Its last screen stays until the user quits.

use std::process::ExitCode;

use anyhow::{Context, Result};
use faultline_account::{Measurement, Residency};

use super::{Source, footprint_at_end};
use crate::interrupt;
use crate::target::{Daemon, Ending, Kind, Progress, Reading, Session, Subject};
use crate::top::POLL;
use crate::top::state::{Job, News, Stage, State};

pub(crate) struct OneRun {
    subject: Subject,
    /// If the replay runs in one.
    daemon: Option<Daemon>,
    title: String,
    /// Until the end.
    session: Option<Session>,
    ending: Option<Ending>,
    has_spoken: bool,
}

impl OneRun {
    pub(crate) fn new(session: Session, daemon: Option<Daemon>, title: String) -> Self {
        let subject = session.subject().clone();
        Self { subject, daemon, title, session: Some(session), ending: None, has_spoken: false }
    }

    fn told(&self, stage: Stage, progress: Progress, reading: Reading, footprint: Option<Residency>) -> News {
        let (id, is_program) = match self.subject.kind {
            Kind::Traces | Kind::Job(_) => (self.subject.job.unwrap_or(1), false),
            Kind::Command(pid) | Kind::Process(pid) => (pid.into(), true),
        };
        let error = self.ending.as_ref().and_then(|ending| ending.shortfall.clone());
        let job = Job { id, stage, name: self.subject.words.join(" "), is_program, progress, error };
        let caches = self.daemon.as_ref().and_then(|daemon| daemon.caches().ok());
        News { jobs: vec![job], caches, reading: Some((id, Ok(reading))), footprint, samples: Vec::new() }
    }

    fn end(&mut self, mut session: Session) -> Result<News> {
        let (progress, samples) = (session.progress(), session.new_samples()?);
        let ending = self.ending.insert(session.finish()?);
        let stat = &ending.stat;
        let how = match &ending.shortfall {
            None => "done",
            Some(_) if stat.program.as_ref().is_some_and(|program| !program.partial) => "failed",
            Some(_) => "stopped",
        };
        let reading = Reading { measurement: stat.measurement.clone(), accesses: stat.accesses() };
        let footprint = stat.outcome.as_ref().and_then(footprint_at_end);
        Ok(News { samples, ..self.told(Stage::Ended(how), progress, reading, footprint) })
    }
}

impl Source for OneRun {
    fn state(&self, colour: bool) -> State {
        State::new(self.title.clone(), matches!(self.subject.kind, Kind::Traces | Kind::Command(_)), colour)
    }

    fn news(&mut self) -> Result<Option<News>> {
        if let Some(session) = self.session.take_if(|session| session.has_ended()) {
            return self.end(session).map(Some);
        }
        let Some(session) = &mut self.session else {
            std::thread::sleep(POLL);
            return Ok(None);
        };
        let is_first = !std::mem::replace(&mut self.has_spoken, true);
        // Measuring began with the session, so the first reading is known without asking, which can be slow.
        let origin = Reading { measurement: Some(Measurement::default()), accesses: Some(0) };
        let reading = if is_first { Some(origin) } else { session.due_reading()? };
        let Some(reading) = reading else { return Ok(None) };
        let (progress, footprint) = (session.progress(), if is_first { None } else { session.footprint() });
        let stage = if progress.elapsed_ns.is_some() { Stage::Running } else { Stage::Queued };
        let samples = if is_first { Vec::new() } else { session.new_samples()? };
        Ok(Some(News { samples, ..self.told(stage, progress, reading, footprint) }))
    }

    fn conclude(self: Box<Self>) -> Result<ExitCode> {
        // To stop a run by quitting is no failure.
        let was_quit = self.session.as_ref().is_some_and(|session| !session.has_ended()) && !interrupt::requested();
        // A command has had the signal that closed the screen, and decides for itself.
        let is_signalled = matches!(self.subject.kind, Kind::Command(_)) && interrupt::requested();
        let ending = self
            .session
            .map(if is_signalled { Session::complete } else { Session::finish })
            .transpose()?
            .or(self.ending)
            .context("the run has no result")?;
        let status = ending.print(&self.subject.heading(), crate::target::Form::Summary)?;
        Ok(if was_quit { ExitCode::SUCCESS } else { status })
    }
}
