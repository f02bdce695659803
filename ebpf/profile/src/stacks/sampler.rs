//! The sampler: its sources, the thread that drains them, and the two ways to read it.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, mem, thread};

use faultline_account::{Mode, Samples};
use faultline_ebpf::{PythonReader, Session, SiteReader};
use faultline_host::{lock, now_ns};
use faultline_process::tasks;
use faultline_symbols::{Awaited, Jit, kernel, own_debug_info};

use super::calls::CallSource;
use super::collector::{Collector, Queue};
use super::perf::{PerfSource, Shape};
use super::resolver::Resolver;
use super::timer::TimerSource;
use super::{Access, Method, Options, SamplerError, Start, Tally};

/// Enough of our own stack to get from a library function to the code that called it.
const PHASE_STACK_BYTES: usize = 2 << 10;
/// Enough of most stacks to reach the thread's start.
const CALLER_STACK_BYTES: usize = 16 << 10;
/// With this many distinct stacks waiting, the draining thread counts them itself, so that memory stays bounded.
const MOST_PENDING: usize = 1 << 15;
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Samples threads of this process, or other processes, until it is stopped or dropped.
pub struct Sampler {
    shared: Arc<Shared>,
    /// Dropping the sender ends the thread.
    drainer: Mutex<Option<(mpsc::Sender<()>, thread::JoinHandle<()>)>>,
}

/// Whoever takes both locks takes `resolver` first.
struct Shared {
    own: bool,
    period_ns: u64,
    sources: Mutex<Sources>,
    resolver: Mutex<Resolver>,
}

struct Sources {
    period_ns: u64,
    access: Access,
    /// Settled by the first source, so that all threads' counts mean the same.
    method: Option<Method>,
    callers: bool,
    threads: BTreeMap<u32, ThreadSource>,
    processes: Option<PerfSource>,
    /// Whose threads are sampled, if the events are on the CPUs.
    session: Option<Arc<Session>>,
    calls: Vec<CallSource>,
    collector: Collector,
}

enum ThreadSource {
    Perf(PerfSource),
    Timer(TimerSource),
}

impl Sampler {
    /// A sampler for threads of this process; see [`Self::add_thread`].
    pub fn for_threads(options: Options) -> io::Result<Self> {
        Self::new(options, true)
    }

    /// A sampler for other processes; see [`Self::add_process`].
    pub fn for_processes(options: Options) -> io::Result<Self> {
        Self::new(options, false)
    }

    /// A sampler for the threads of `session`, whose code is known once [`Self::add_process`] has named them.
    pub(crate) fn on_cpus(options: Options, session: Arc<Session>) -> io::Result<Self> {
        let sampler = Self::new(options, false)?;
        let mut sources = lock(&sampler.shared.sources);
        sources.processes = Some(PerfSource::on_cpus(&session, sources.shape(Method::Perf), false)?);
        (sources.method, sources.session, sources.collector.hears_everybody) =
            (Some(Method::Perf), Some(session), true);
        drop(sources);
        Ok(sampler)
    }

    /// The CPU time that one sample stands for.
    pub(crate) fn period_ns(&self) -> u64 {
        self.shared.period_ns
    }

    fn new(options: Options, own: bool) -> io::Result<Self> {
        let period_ns = 1_000_000_000 / u64::from(options.frequency_hz.clamp(1, 20_000));
        let sources = Sources {
            period_ns,
            access: options.access,
            method: None,
            // In others' programs a rule may match any caller, so phases too need the whole stack.
            callers: !own,
            threads: BTreeMap::new(),
            processes: None,
            session: None,
            calls: Vec::new(),
            collector: Collector::new(own),
        };
        let resolver = Mutex::new(Resolver::new(options.rules, own, period_ns));
        let shared = Arc::new(Shared { own, period_ns, sources: Mutex::new(sources), resolver });
        let (sender, receiver) = mpsc::channel();
        let drained = shared.clone();
        let thread = faultline_host::thread::spawn("sampler", move || drained.keep_draining(&receiver))?;
        Ok(Self { shared, drainer: Mutex::new(Some((sender, thread))) })
    }

    /// Starts sampling the thread `tid` of this process. Any thread may call this, at any time.
    pub fn add_thread(&self, tid: u32) -> Result<(), SamplerError> {
        lock(&self.shared.sources).add_thread(tid).map_err(|cause| SamplerError { id: tid, cause })?;
        self.wake();
        Ok(())
    }

    /// Stops sampling `tid`. Its samples stay.
    pub fn remove_thread(&self, tid: u32) {
        lock(&self.shared.sources).remove_thread(tid);
    }

    /// Starts sampling the threads of `pid`, and the threads and children that they make from now on.
    pub fn add_process(&self, pid: u32, start: Start) -> Result<(), SamplerError> {
        lock(&self.shared.sources).add_process(pid, start).map_err(|cause| SamplerError { id: pid, cause })?;
        self.wake();
        Ok(())
    }

    /// Moves the samples of `tids` to the entry `sum`, so that a program that keeps starting threads costs no more memory.
    pub(crate) fn sum_up(&self, tids: impl Iterator<Item = u32>, sum: u32) {
        let threads = &mut lock(&self.shared.resolver).threads;
        for tid in tids {
            let Some(ended) = threads.remove(&tid) else { continue };
            let sum = threads.entry(sum).or_default();
            *sum.kernel.get_or_insert(0) += ended.kernel.unwrap_or(0);
            ended.phases.into_iter().for_each(|(phase, count)| *sum.phases.entry(phase).or_default() += count);
        }
    }

    /// The samples so far. This reads debug info on the calling thread, which at first takes tens of milliseconds.
    pub fn tally(&self) -> Tally {
        let mut resolver = lock(&self.shared.resolver);
        let method = self.shared.count(&mut resolver);
        let mut threads = resolver.threads.clone();
        for thread in threads.values_mut() {
            thread.kernel = (method != Some(Method::PerfUserOnly)).then(|| thread.kernel.unwrap_or(0));
        }
        Tally {
            method,
            period_ns: self.shared.period_ns,
            lost: resolver.lost,
            remarks: resolver.gaps.remarks(),
            culprits: resolver.culprits.chief(),
            threads,
        }
    }

    /// Every sample from now on, with its callers.
    pub fn feed(&self) -> Feed {
        let mut sources = lock(&self.shared.sources);
        if !mem::replace(&mut sources.callers, true) {
            for tid in sources.threads.keys().copied().collect::<Vec<_>>() {
                sources.remove_thread(tid);
                // It was allowed before, so it fails only if the thread has ended.
                let _ = sources.add_thread(tid);
            }
        }
        // Records of data mappings cost every mmap on the host, and only a feed has a use for them.
        let with_data =
            sources.session.as_ref().map(|session| PerfSource::on_cpus(session, sources.shape(Method::Perf), true));
        if let Some(Ok(source)) = with_data {
            sources.drain(u64::MAX);
            sources.processes = Some(source);
        }
        let queue = sources.collector.subscribe();
        drop(sources);
        self.wake();
        // Read now what the first batch would otherwise wait for, while the run went on unrecorded.
        kernel::has_symbols();
        if self.shared.own {
            own_debug_info();
        }
        Feed { shared: self.shared.clone(), queue, awaited: Mutex::default() }
    }

    /// Like [`Self::feed`], and with the calls that `reader` gives among the changes to address spaces.
    pub(crate) fn feed_with_calls(&self, reader: SiteReader) -> Feed {
        let feed = self.feed();
        lock(&feed.queue).lost_calls = Some(0);
        self.add_stacks(reader);
        feed
    }

    /// Unwinds the stacks that `reader` gives.
    pub(crate) fn add_stacks(&self, reader: SiteReader) {
        lock(&self.shared.sources).calls.push(CallSource::new(reader));
    }

    /// Puts the frames that `reader` gives into the stacks of the processes that are added from now on.
    pub(crate) fn add_python(&self, reader: PythonReader) {
        lock(&self.shared.sources).collector.python.reader = Some(reader);
    }

    /// Ends all sampling. The tally and the feeds keep what was sampled.
    pub fn stop(&self) {
        let mut sources = lock(&self.shared.sources);
        sources.drain(u64::MAX);
        sources.threads.clear();
        (sources.processes, sources.calls, sources.session) = (None, Vec::new(), None);
        sources.collector.python.reader = None;
        sources.collector.spaces.jits().for_each(Jit::end);
        drop(sources);
        let drainer = lock(&self.drainer).take();
        if let Some((sender, thread)) = drainer {
            drop(sender);
            // A panic there has been printed, and cost only samples.
            let _ = thread.join();
        }
    }

    /// Has the draining thread work out its pace again.
    fn wake(&self) {
        if let Some((sender, _)) = &*lock(&self.drainer) {
            let _ = sender.send(());
        }
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A subscription to a sampler's stacks. A reader that falls behind loses samples, and is told how many.
pub struct Feed {
    shared: Arc<Shared>,
    queue: Arc<Mutex<Queue>>,
    awaited: Mutex<Awaited>,
}

impl Feed {
    /// The samples since the last call. Like [`Sampler::tally`], this reads debug info on the calling thread.
    pub fn take(&self) -> Samples {
        let mut resolver = lock(&self.shared.resolver);
        let method = self.shared.count(&mut resolver);
        let mut queue = lock(&self.queue).take();
        if method == Some(Method::PerfUserOnly) {
            // Those on the return from the kernel are a small part of its time, and must not pass for all of it.
            queue.samples.retain(|sample| sample.stack.mode == Mode::User);
        }
        let mut batch = resolver.batch(queue, &mut lock(&self.awaited), method == Some(Method::Perf));
        batch.period_ns = self.shared.period_ns;
        if method.is_none() {
            batch.remarks.clear();
        }
        batch
    }
}

impl Shared {
    /// Brings the tallies up to date.
    fn count(&self, resolver: &mut Resolver) -> Option<Method> {
        let mut sources = lock(&self.sources);
        sources.drain(now_ns());
        let (pending, method) = (mem::take(&mut sources.collector.pending), sources.method);
        drop(sources);
        resolver.count(pending);
        method
    }

    /// Drains on a clock rather than on the kernel's wake-ups, which the sampled thread would pay for.
    fn keep_draining(&self, wakes: &mpsc::Receiver<()>) {
        let mut pause = LONGEST_PAUSE;
        while wakes.recv_timeout(pause) != Err(RecvTimeoutError::Disconnected) {
            let mut sources = lock(&self.sources);
            sources.drain(now_ns());
            pause = sources.lasts().map_or(LONGEST_PAUSE, |lasts| (lasts / 5).min(LONGEST_PAUSE));
            // Stacks that wait keep their binaries alive.
            let pending = sources.collector.pending.user.len() + sources.collector.pending.blamed.len();
            let crowded = !sources.collector.spaces.trim() || pending > MOST_PENDING;
            drop(sources);
            if crowded && let Ok(mut resolver) = self.resolver.try_lock() {
                self.count(&mut resolver);
            }
        }
    }
}

impl Sources {
    fn shape(&self, method: Method) -> Shape {
        let stack_bytes = if self.callers { CALLER_STACK_BYTES } else { PHASE_STACK_BYTES };
        Shape { period_ns: self.period_ns, kernel: method == Method::Perf, stack_bytes, callers: self.callers }
    }

    /// What `open` makes of the first method that works. If none does, the last that applies gives the error.
    fn first_allowed<T>(&mut self, open: impl Fn(Method, Shape) -> Option<io::Result<T>>) -> io::Result<T> {
        let mut refusal = io::Error::other("a timer signal reaches only our own threads");
        for &method in self.access.methods().iter().filter(|&&method| self.method.is_none_or(|ours| ours == method)) {
            match open(method, self.shape(method)) {
                Some(Ok(source)) => {
                    self.method = Some(method);
                    return Ok(source);
                }
                Some(Err(error)) => refusal = error,
                None => {}
            }
        }
        Err(refusal)
    }

    fn add_thread(&mut self, tid: u32) -> io::Result<()> {
        self.remove_thread(tid);
        let source = self.first_allowed(|method, shape| {
            Some(match method {
                Method::Timer => TimerSource::thread(tid, shape.period_ns, shape.stack_bytes).map(ThreadSource::Timer),
                Method::Perf | Method::PerfUserOnly => PerfSource::thread(tid, shape).map(ThreadSource::Perf),
            })
        })?;
        self.threads.insert(tid, source);
        Ok(())
    }

    fn remove_thread(&mut self, tid: u32) {
        if let Some(mut source) = self.threads.remove(&tid) {
            source.drain(&mut self.collector);
        }
    }

    fn add_process(&mut self, pid: u32, start: Start) -> io::Result<()> {
        if self.session.is_some() {
            // The record of its fork may be waiting.
            self.drain(now_ns());
            return match start {
                _ if self.collector.follows(pid) => Ok(()),
                Start::AtExec => {
                    self.collector.spaces.exec(pid, now_ns());
                    Ok(())
                }
                Start::Now => self.collector.adopt(pid, &tasks::threads(pid)?),
            };
        }
        // Listed once, before any event exists: a thread made after that inherits one, and must not get a second.
        let tids = match start {
            Start::AtExec => vec![pid],
            Start::Now => tasks::threads(pid)?,
        };
        for &tid in &tids {
            let opened = match &mut self.processes {
                Some(source) => source.join(tid, start),
                None => self
                    .first_allowed(|method, shape| {
                        (method != Method::Timer).then(|| PerfSource::family(tid, start, shape))
                    })
                    .map(|source| self.processes = Some(source)),
            };
            match opened {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) && tids.len() > 1 => {}
                opened => opened?,
            }
        }
        if let (Some(source), Some(reader)) = (&self.processes, &self.collector.python.reader) {
            source.attach(reader.sample_program());
        }
        match start {
            Start::AtExec => Ok(()),
            Start::Now => self.collector.adopt(pid, &tids),
        }
    }

    fn drain(&mut self, until_ns: u64) {
        for source in self.threads.values_mut() {
            source.drain(&mut self.collector);
        }
        let Self { processes: Some(source), calls, collector, .. } = self else { return };
        calls.iter_mut().for_each(|calls| calls.refill(collector));
        collector.python.refill();
        collector.spaces.jits().for_each(Jit::read_on);
        // A call is unwound through the code that was mapped at its time.
        let mut deliver_calls =
            |collector: &mut Collector, time_ns| calls.iter_mut().for_each(|calls| calls.deliver(collector, time_ns));
        source.drain(collector, until_ns, &mut deliver_calls);
        deliver_calls(collector, until_ns);
        collector.spaces.jits().for_each(|jit| jit.advance(until_ns));
    }

    /// How long the smallest buffer lasts.
    fn lasts(&self) -> Option<Duration> {
        let threads = self.threads.values().map(|source| match source {
            ThreadSource::Perf(source) => source.lasts_ns(),
            ThreadSource::Timer(source) => source.lasts_ns(),
        });
        threads.chain(self.processes.as_ref().map(PerfSource::lasts_ns)).min().map(Duration::from_nanos)
    }
}

impl ThreadSource {
    fn drain(&mut self, collector: &mut Collector) {
        match self {
            Self::Perf(source) => source.drain(collector, u64::MAX, |_, _| {}),
            Self::Timer(source) => source.drain(collector),
        }
    }
}
