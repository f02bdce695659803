//! What the tests share: running work as a job, and planting faults.

use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use faultline_account::{Event, FaultKind, Measurement, Row};
use faultline_job::JobProfiler;
use faultline_mapping::observe::{self, Role};
use faultline_mapping::{Block, Mapper, Purpose, Thp};
use faultline_profile::{Attachment, ProbeChoice, Profiler, Settings, Subscription};

/// A planted wait. Everything that it is compared with is far shorter, even on a loaded machine.
pub(crate) const NAP: Duration = Duration::from_millis(200);
pub(crate) const NAP_NS: u64 = NAP.as_nanos() as u64;

/// No machine gets or frees a page in less. Load can only add to a time, so a bound from below holds beside any.
pub(crate) const LEAST_PAGE_NS: u64 = 10;

/// No test waits longer for anything, and no planted program lives longer.
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);

#[track_caller]
pub(crate) fn wait_until(mut has_happened: impl FnMut() -> bool) {
    retry(PATIENCE, || has_happened().then_some(()).ok_or("it did not happen"));
}

/// The first success of `attempt`. Once `patience` is over, its last failure fails the test.
#[track_caller]
pub(crate) fn retry<T, E: std::fmt::Display>(patience: Duration, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(failure) => assert!(started.elapsed() < patience, "{failure}"),
        }
        std::thread::sleep(NAP / 20);
    }
}

pub(crate) fn attach(profiler: &Profiler, probes: ProbeChoice) -> Attachment {
    profiler.attach(&Settings { probes, ..Settings::default() }).unwrap_or_else(|error| panic!("{error}"))
}

/// Runs `work` on this thread as the profiler's replay thread.
pub(crate) fn as_job<T>(profiler: &JobProfiler, work: impl FnOnce() -> T) -> T {
    let _entered = observe::enter(profiler.observer(), Role::Replay, "replay");
    work()
}

pub(crate) fn measure(probes: ProbeChoice, work: impl FnOnce()) -> Measurement {
    let profiler = JobProfiler::default();
    let attachment = attach(&profiler, probes);
    as_job(&profiler, work);
    let measurement = attachment.snapshot();
    assert_adds_up(&measurement);
    measurement
}

#[track_caller]
pub(crate) fn assert_adds_up(measurement: &Measurement) {
    for thread in &measurement.threads {
        assert_eq!(thread.account.total_ns() + thread.idle_ns, thread.span_ns, "{thread:?}");
    }
    assert!(measurement.account.measured().all(|(row, _)| measurement.accuracy.contains_key(row)));
}

/// The probes' two counts against the kernel's.
#[track_caller]
pub(crate) fn assert_faults_match_rusage(measurement: &Measurement) {
    let faults = &measurement.faults;
    assert_eq!(faults.count.unwrap() + faults.populated.unwrap(), faults.rusage_count.unwrap(), "{measurement:#?}");
    let by_cause: Option<u64> = FaultKind::CAUSES.iter().map(|&kind| faults.of_kind(kind)).sum();
    assert_eq!(by_cause, faults.rusage_count, "{measurement:#?}");
}

#[track_caller]
pub(crate) fn row(measurement: &Measurement, row: Row) -> u64 {
    measurement.account.get(&row).unwrap_or_else(|| panic!("{row} was not measured"))
}

pub(crate) fn small_pages(purpose: Purpose, pages: usize) -> Block {
    Mapper::default().block(purpose, pages * faultline_host::page_size(), Thp::None).unwrap()
}

/// Takes one fault on each of `pages` new pages.
pub(crate) fn touch(purpose: Purpose, pages: usize) -> Block {
    let mut block = small_pages(purpose, pages);
    block.iter_mut().step_by(faultline_host::page_size()).for_each(|byte| *byte = 1);
    std::hint::black_box(block)
}

/// Uses this much CPU time, nearly all of it in user code.
pub(crate) fn spin(time: Duration) {
    let cpu_time = || Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime)).unwrap();
    let until = cpu_time() + time;
    while cpu_time() < until {
        (0..100_000).for_each(|turn| _ = std::hint::black_box(turn));
    }
}

pub(crate) fn drain(subscription: &mut Subscription) -> Vec<Event> {
    let started = Instant::now();
    let batches = std::iter::from_fn(|| subscription.next(Duration::from_secs(1)));
    batches.inspect(|_| assert!(started.elapsed() < PATIENCE, "the events did not end")).flatten().collect()
}

type Step = Box<dyn FnOnce() -> u64 + Send>;

/// A job's thread that runs one step at a time, so that a test can attach and detach in between.
pub(crate) struct Stepped {
    steps: mpsc::Sender<Step>,
    results: mpsc::Receiver<u64>,
    thread: JoinHandle<()>,
}

impl Stepped {
    pub(crate) fn start(profiler: &JobProfiler) -> Self {
        let ((steps, inbox), (outbox, results)) = (mpsc::channel::<Step>(), mpsc::channel());
        let profiler = profiler.clone();
        let run = move || as_job(&profiler, || inbox.iter().for_each(|step| outbox.send(step()).unwrap()));
        let stepped = Self { steps, results, thread: std::thread::spawn(run) };
        stepped.step(|| 0);
        stepped
    }

    pub(crate) fn step(&self, step: impl FnOnce() -> u64 + Send + 'static) -> u64 {
        self.steps.send(Box::new(step)).unwrap();
        self.results.recv_timeout(PATIENCE).unwrap()
    }

    pub(crate) fn finish(self) {
        drop(self.steps);
        self.thread.join().unwrap();
    }
}
