use faultline_account::Residency;
use faultline_account::{
    Basis, Bucket, FaultKind, KindDetail, Measurement, Mode, Probes, Row, Stall, Thread, ThreadRole,
};
use faultline_server::api::{CacheCounts, CacheStatus};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::style::Color;

use super::hottest::tests::samples;
use super::state::{Choice, Job, News, Page, Stage, State};
use crate::target::{Progress, Reading};

const SECOND: u64 = 1_000_000_000;
const DONE: Stage = Stage::Ended("done");

fn job(id: u64, stage: Stage, name: &str, seconds: u64) -> Job {
    let progress = Progress {
        accesses: Some(accesses(seconds)),
        bytes_done: Some(seconds << 20),
        bytes_total: Some(100 << 20),
        elapsed_ns: Some(seconds * SECOND),
    };
    let progress = if stage == Stage::Queued { Progress::default() } else { progress };
    Job { id, stage, name: name.to_owned(), is_program: false, progress, error: None }
}

/// For 20 seconds faults lead, and the replay is slow. Then it is fast, until tier work sets in at 30.
fn accesses(seconds: u64) -> u64 {
    seconds.min(20) * 7_000_000 + seconds.saturating_sub(20) * 30_000_000
}

fn measurement(seconds: u64) -> Measurement {
    let (early, middle, late) = (seconds.min(20), seconds.clamp(20, 30) - 20, seconds.saturating_sub(30));
    let percents = [
        (Row::Parse, [5, 20, 10]),
        (Row::Hash, [15, 35, 20]),
        (Row::Access, [20, 43, 28]),
        (Row::Tier, [0, 0, 40]),
        (Row::FaultGuest, [48, 0, 0]),
        (Row::Munmap, [0, 0, 0]),
        (Row::Runqueue, [2, 2, 2]),
        (Row::Probe, [10, 0, 0]),
    ];
    let account = percents.map(|(row, [a, b, c])| (row, (a * early + b * middle + c * late) * SECOND / 100));
    let mut measurement = Measurement {
        probes: Probes::Ebpf,
        span_ns: seconds * SECOND,
        account: account.into_iter().collect(),
        lost_events: 3,
        caveats: vec!["Attached 2.00 s after the start, so the account leaves that out.".to_owned()],
        ..Measurement::default()
    };
    let buckets = [(1024, 30_000), (2048, 100_000), (4096, 19_999), (1 << 20, 1)];
    let buckets = buckets.map(|(from_ns, count)| Bucket { from_ns, below_ns: from_ns * 2, count: count * early });
    measurement.faults.count = Some(150_000 * early);
    measurement.faults.set_latencies(buckets.into_iter().collect(), 1_200_000);
    for (kind, count) in [(FaultKind::Repeat, 120_000), (FaultKind::FirstTouch, 30_000)] {
        measurement.faults.set_kind(kind, count * early, KindDetail { ns: None, basis: Basis::Inferred });
    }
    measurement.stalls.compaction = Some(Stall { count: 20, ns: 22_000_000 });
    measurement.stalls.reclaim = Some(Stall::default());
    measurement
}

fn listing(jobs: Vec<Job>) -> News {
    let caches = CacheStatus {
        whale: CacheCounts { hits: 99, misses: 1, ..CacheCounts::default() },
        region: CacheCounts::default(),
    };
    News { jobs, caches: Some(caches), ..News::default() }
}

fn daemon_news(seconds: u64) -> News {
    let jobs = vec![
        Job { error: Some("bad.bin: byte 180: kind 7".to_owned()), ..job(6, Stage::Ended("failed"), "bad.bin", 1) },
        job(7, DONE, "fib.bin", 100),
        job(8, Stage::Running, "scatter.bin", seconds),
        job(9, Stage::Queued, "\x1b[2Jwiped.bin", 0),
    ];
    let reading = Reading { measurement: Some(measurement(seconds)), accesses: Some(accesses(seconds)) };
    let footprint = Residency { resident_bytes: 2 << 30, huge_bytes: 3 << 29 };
    let long = "faultline_memory::table::linear::Linear::find_or_insert";
    let samples = vec![samples([
        ("run", Mode::User, 50),
        ("run", Mode::Fault, 20),
        (long, Mode::User, 29),
        ("\x1b[2J", Mode::User, 1),
    ])];
    News { samples, reading: Some((8, Ok(reading))), footprint: Some(footprint), ..listing(jobs) }
}

fn daemon() -> State {
    let mut state = State::new("daemon at faultline.sock".to_owned(), false, false);
    (0..=40).for_each(|second| state.learn(daemon_news(second)));
    state
}

fn screen(state: &State, width: u16, height: u16) -> TestBackend {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| frame.render_widget(state, frame.area())).unwrap();
    terminal.backend().clone()
}

#[test]
fn wide() {
    insta::assert_snapshot!(screen(&daemon(), 130, 40));
}

#[test]
fn usual() {
    insta::assert_snapshot!(screen(&daemon(), 80, 24));
}

#[test]
fn narrow() {
    let mut state = daemon();
    let pages = [Choice::Page, Choice::Page, Choice::Help, Choice::Help].map(|next| {
        let page = screen(&state, 46, 20).to_string();
        state.choose(next);
        page
    });
    insta::assert_snapshot!(pages.join("\n"));
}

#[test]
fn far_too_small() {
    insta::assert_snapshot!(screen(&daemon(), 20, 4));
}

#[test]
fn a_program_without_probes_shows_dashes() {
    let mut state = State::new("process 4242".to_owned(), false, false);
    for seconds in 0..3 {
        let account = [(Row::named("alloc"), seconds * SECOND / 4), (Row::Blocked, seconds * SECOND * 3 / 4)];
        let (span_ns, account) = (seconds * SECOND, faultline_account::Account::from_iter(account));
        let threads =
            vec![Thread { role: ThreadRole::Program, span_ns, account: account.clone(), ..Thread::default() }];
        let measurement = Measurement { span_ns, account, threads, ..Measurement::default() };
        let progress = Progress { elapsed_ns: Some(seconds * SECOND), ..Progress::default() };
        let jobs = vec![Job { is_program: true, progress, ..job(4242, Stage::Running, "./emulator guest.img", 0) }];
        let reading = Reading { measurement: Some(measurement), accesses: None };
        state.learn(News { jobs, reading: Some((4242, Ok(reading))), ..News::default() });
    }
    insta::assert_snapshot!(screen(&state, 80, 24));
}

#[test]
fn no_size_breaks_the_drawing() {
    let mut state = daemon();
    state.colour = true;
    for next in [Choice::Page, Choice::Page, Choice::Help, Choice::Help] {
        for width in [0, 39, 40, 77, 78, 110] {
            [0, 1, 11, 12, 13, 16, 17, 24, 27, 28, 30, 40]
                .into_iter()
                .for_each(|height| drop(screen(&state, width, height)));
        }
        state.choose(next);
    }
}

#[test]
fn notes_that_do_not_fit_are_marked_as_cut() {
    let (mut state, mut news) = (daemon(), daemon_news(41));
    // The functions' page cuts long names with the same mark.
    state.page = Page::Charts;
    assert!(!screen(&state, 80, 27).to_string().contains('…'));
    news.jobs[2].error = Some("a long reason ".repeat(40));
    state.learn(news);
    assert!(screen(&state, 80, 27).to_string().contains('…'));
}

#[test]
fn colour_is_used_only_where_it_is_allowed() {
    let mut state = daemon();
    let is_coloured = |state: &State| {
        screen(state, 80, 24).buffer().content.iter().any(|cell| (cell.fg, cell.bg) != (Color::Reset, Color::Reset))
    };
    assert!(!is_coloured(&state));
    state.colour = true;
    assert!(is_coloured(&state));
}

#[test]
fn the_selection_follows_the_running_job_unless_the_user_chose_another() {
    let mut state = daemon();
    let later = || listing(vec![job(7, DONE, "a", 1), job(8, DONE, "b", 1), job(9, Stage::Running, "c", 1)]);
    assert_eq!(state.wanted(), Some(8));
    state.learn(later());
    assert_eq!(state.wanted(), Some(9));
    assert!(state.figures().watched.total.is_none(), "job 8's figures must not pass for job 9's");
    (0..5).for_each(|_| state.choose(Choice::NextJob));
    state.learn(later());
    assert_eq!(state.wanted(), Some(7));
}

#[test]
fn a_failed_job_and_an_idle_daemon_say_so() {
    let mut state = daemon();
    (0..3).for_each(|_| state.choose(Choice::NextJob));
    assert!(screen(&state, 80, 24).to_string().contains("bad.bin: byte 180: kind 7"));
    state.learn(listing(Vec::new()));
    let text = screen(&state, 80, 24).to_string();
    assert!(text.contains("No jobs yet") && text.contains("whale 99%"), "{text}");
}

#[test]
fn a_pause_holds_the_screen_and_loses_nothing() {
    let mut state = daemon();
    state.choose(Choice::Pause);
    let paused = screen(&state, 80, 24);
    (41..=50).for_each(|second| state.learn(daemon_news(second)));
    assert_eq!(screen(&state, 80, 24), paused);
    state.choose(Choice::Pause);
    assert_eq!(state.figures().watched.history.span(), 0..50 * SECOND);
}
