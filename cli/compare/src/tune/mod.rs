//! Finding the setting that makes a command faster.
//!
//! [`tune`] diagnoses the program, races the cures that fit, and confirms the winner on fresh runs.

mod choice;
mod cures;
mod diagnosis;
mod search;
mod sites;
mod trial;

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Result};
use faultline_account::text::{bytes, duration, shell_line};
use faultline_mapping::default_memory_limit;
use faultline_process::advice::{Advice, Scope, SurveyedMapping};
use faultline_results::text::{factor, span};
use faultline_results::tuning::{Candidate, Diagnosis, HugePages, Outcome, Tuning};
use faultline_results::{Flag, HugePageHost, Stop};
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};

use self::cures::Cure;
use self::diagnosis::{churns, has_small_pages};
use self::search::{Confirmation, Search};
use crate::engine::Watch;
use crate::{Frontend, huge_page_host};

/// The default time is that of so many runs, within these bounds.
const DEFAULT_RUNS: u32 = 120;
const DEFAULT_TIMES: (Duration, Duration) = (Duration::from_secs(15), Duration::from_secs(3600));

/// What to tune, and within which bounds.
#[derive(Clone, Debug)]
pub struct Request {
    /// The command.
    pub words: Vec<OsString>,
    /// A shell command that runs before each run, untimed.
    pub prepare: Option<String>,
    /// The time for all of it, if not the default.
    pub time: Option<Duration>,
    /// By how much a cure's peak memory may exceed the baseline's.
    pub most_growth_percent: Option<f64>,
    /// Further options for `stat`, which makes the probed run.
    pub stat_options: Vec<String>,
    /// The seed of the runs' order, if it is not to be random.
    pub seed: Option<u64>,
}

/// Runs the command many times. The error is a [`CommandFailed`](crate::CommandFailed) if it fails as it is.
pub fn tune(request: &Request, frontend: &dyn Frontend) -> Result<Tuning> {
    let seed = request.seed.unwrap_or_else(|| StdRng::from_os_rng().next_u32().into());
    let (host, mut notes) = (huge_page_host(), Vec::new());
    let mut search = Search::new(request, seed, frontend)?;
    search.runner.check_stat_options()?;
    frontend.remark("the command will run many times, so it must be safe to repeat; Ctrl-C stops early");
    let diagnosis = diagnose(&mut search, request, &mut notes)?;
    enter_cures(&mut search, &diagnosis, &host, &mut notes);
    let winner = search.race()?;
    let confirmation =
        winner.filter(|_| !frontend.is_interrupted()).map(|winner| search.confirm(winner)).transpose()?;
    if let Some((index, Confirmation { winner, .. })) = winner.zip(confirmation.as_ref()) {
        (search.trials[index].outcome, search.trials[index].why) = (winner.outcome, winner.why.clone());
    }
    let mut candidates: Vec<Candidate> = search.trials.iter().map(|trial| trial.candidate(Stop::Runs)).collect();
    candidates.sort_by(|one, other| other.ratio.unwrap_or(0.0).total_cmp(&one.ratio.unwrap_or(0.0)));
    let favourite = confirmation.as_ref().map(|confirmation| confirmation.winner.candidate(confirmation.stop));
    let baseline =
        confirmation.as_ref().map(|confirmation| &confirmation.baseline).filter(|fresh| !fresh.arm.runs.is_empty());
    if let untried @ 1.. = candidates.iter().filter(|candidate| candidate.found_no_time()).count() {
        notes.push(format!("The time was spent before {untried} of the cures could be tried."));
    }
    notes.extend(doubts(&search, confirmation.as_ref()));
    Ok(Tuning {
        command: search.baseline.arm.setup.arguments.clone(),
        command_line: shell_line(&request.words),
        reason: reason(favourite.as_ref(), &candidates, frontend.is_interrupted()),
        best: favourite.filter(|favourite| favourite.outcome == Outcome::Confirmed),
        baseline: baseline.unwrap_or(&search.baseline).candidate(Stop::Runs),
        candidates,
        diagnosis,
        notes,
        confirmation: confirmation.into_iter().flat_map(|both| [both.baseline.arm, both.winner.arm]).collect(),
        partial: frontend.is_interrupted(),
        runs: search.runner.runs,
        elapsed_ns: search.start.elapsed().as_nanos() as u64,
        seed,
        machine: frontend.machine(),
        thp: host,
    })
}

/// Warms up, makes the probed run and a plain one, and settles the time.
fn diagnose(search: &mut Search, request: &Request, notes: &mut Vec<String>) -> Result<Diagnosis> {
    search.frontend.show("warming up");
    search.baseline.run_as_baseline(&mut search.runner, 0, &mut search.printed)?;
    let usual = Duration::from_nanos(search.run_baseline("diagnosing")?.context("interrupted")?);
    search.time = request.time.unwrap_or((usual * DEFAULT_RUNS).clamp(DEFAULT_TIMES.0, DEFAULT_TIMES.1));
    let [usual, time] = [usual, search.time].map(|time| duration(time.as_nanos().try_into().unwrap_or(u64::MAX)));
    search.frontend.remark(&format!("one run takes {usual}; tuning takes up to about {time}"));
    search.frontend.show("diagnosing: the probed run");
    let probed = search.runner.probed(&search.baseline.recipe, 0).unwrap_or_else(|error| {
        notes.push(format!("The probed run failed, so the diagnosis rests on totals: {error:#}").replace('\n', " "));
        None
    });
    Ok(diagnosis::of(&search.baseline.arm.runs[0], probed.as_ref()))
}

fn enter_cures(search: &mut Search, diagnosis: &Diagnosis, host: &HugePageHost, notes: &mut Vec<String>) {
    let loaded = search.runner.loaded.clone().unwrap_or_default();
    let mut cures = cures::fitting(diagnosis, &loaded, host, notes);
    let mut growth = 0;
    match host.ban() {
        _ if !has_small_pages(diagnosis) => {}
        Some(ban) => notes.push(format!("Huge pages were not tried: {ban}.")),
        // There the kernel needs no advice.
        None if host.enabled.as_deref() == Some("always") => {}
        None => match survey(search) {
            Ok(survey) => {
                growth = sites::growth_if_all_huge(&survey);
                // Keeping memory is the likelier cure for repeats, and the time may not reach to every cure.
                let place = if churns(diagnosis) { cures.len() } else { 0 };
                cures.splice(place..place, advice_for(&survey));
            }
            Err(error) => notes
                .push(format!("Advice for the program's own mappings was not tried: {error:#}.").replace('\n', " ")),
        },
    }
    let swollen_bytes = diagnosis.peak_resident_bytes + growth;
    let is_dangerous = growth > default_memory_limit() / 2;
    let is_too_much =
        growth > 0 && search.most_bytes(&search.baseline).is_some_and(|most| swollen_bytes > most + most / 2);
    for cure in cures {
        let is_out = (is_dangerous && cure.may_swell()) || (is_too_much && cure.huge_pages == HugePages::All);
        let trial = search.enter(cure);
        if is_out {
            trial.end(
                Outcome::NotTried,
                format!("huge pages in its sparse mappings would take about {}", bytes(swollen_bytes)),
            );
        }
    }
}

/// One run that tells how densely the program uses each large mapping.
fn survey(search: &mut Search) -> Result<Vec<SurveyedMapping>> {
    search.frontend.show("diagnosing: surveying the mappings");
    let mut setup = search.baseline.recipe.clone();
    setup.launch.advice = Some(Advice { scope: Scope::Survey, is_sham: true });
    let ran = search.runner.checked(&setup, 0, Watch::default())?;
    Ok(ran.and_then(|(run, _)| run.advice).unwrap_or_default().mappings)
}

/// Huge pages for the dense mappings, if there are any, and for all.
fn advice_for(survey: &[SurveyedMapping]) -> Vec<Cure> {
    let (dense_sites, dense) = sites::choose(survey, sites::is_dense);
    let only = Scope::Only(dense.iter().map(|mapping| mapping.key).collect());
    let all = Cure::advising(Scope::All, sites::choose(survey, |mapping| mapping.touched_bytes > 0).0);
    (!dense.is_empty()).then(|| Cure::advising(only, dense_sites)).into_iter().chain([all]).collect()
}

fn reason(favourite: Option<&Candidate>, candidates: &[Candidate], is_partial: bool) -> String {
    let Some(Candidate { name, outcome, why, ratio, interval, .. }) = favourite else {
        return match candidates.iter().any(Candidate::found_no_time) {
            _ if is_partial => "Interrupted before any gain was shown.",
            true => "No cure is confirmed: none that was tried gained, but the time was too short to try them all.",
            false if candidates.is_empty() => "Nothing helps: no cure fits this program.",
            false => "Nothing helps: no cure that took effect and passed its checks gained 2% or more.",
        }
        .to_owned();
    };
    let figures =
        ratio.zip(*interval).map(|(ratio, ends)| format!("{}x as fast (95% interval {})", factor(ratio), span(ends)));
    let led = format!("{name} led the search, but");
    match (outcome, why, figures) {
        (Outcome::Confirmed, _, Some(figures)) => format!("With {name} the program is {figures}."),
        (_, Some(why), _) => format!("No cure is confirmed: {led} on fresh runs {why}."),
        (_, None, Some(figures)) if *ratio >= Some(choice::LEAST_GAIN) => {
            format!("No cure is confirmed: {led} on fresh runs it was {figures}. More time may tell.")
        }
        (_, None, Some(figures)) => format!("Nothing helps: {led} on fresh runs it was {figures}."),
        (_, None, None) => format!("No cure is confirmed: {led} too few fresh runs were made."),
    }
}

/// What a reader should know before trusting the result.
fn doubts(search: &Search, confirmation: Option<&Confirmation>) -> Vec<String> {
    let mut notes = Vec::new();
    if search.printed.steady().is_none() {
        notes.push("The program's own output varies from run to run, so no cure's output could be checked.".to_owned());
    }
    if let Some(advice) = confirmation.and_then(|both| both.winner.arm.runs.last()?.advice.as_ref()) {
        let cost = advice.cost();
        notes.push(format!(
            "To give the advice, faultline {cost} a run. In the fresh runs the baseline paid the same for a sham."
        ));
        notes.extend(advice.caveats());
    }
    let fresh = confirmation.into_iter().flat_map(|both| [&both.baseline, &both.winner]);
    let arms = fresh.chain(&search.trials).chain([&search.baseline]).map(|trial| &trial.arm);
    let (busy, timed) =
        arms.fold((0, 0), |(busy, timed), arm| (busy + arm.flagged(Flag::Busy), timed + arm.runs.len()));
    notes.extend(
        (busy * 10 > timed).then(|| format!("{busy} of {timed} timed runs met a busy machine, which can hide a gain.")),
    );
    notes
}
