//! What a job's threads spend by the kernel's own counts, probed or not: processor time, faults and mapping calls.

use std::sync::{Arc, Mutex};

use faultline_mapping::calls::{self, Counts};
use faultline_mapping::observe::{Activity, Observer, Role, ThreadObserver};

/// A thread's counters, or the sum of what several spent.
#[derive(Clone, Copy, Default)]
pub(crate) struct Spent {
    pub(crate) cpu_ns: u64,
    pub(crate) faults: u64,
    pub(crate) major_faults: u64,
    pub(crate) calls: Counts,
}

impl Spent {
    fn by_this_thread() -> Self {
        let faultline_host::Rusage { faults, major_faults, .. } = faultline_host::Rusage::of_thread();
        Self { cpu_ns: faultline_host::own_cpu_ns(), faults, major_faults, calls: calls::thread_counts() }
    }
}

/// An observer that adds up what each thread spends, and passes everything on to another, if any.
pub(crate) struct Spending {
    inner: Option<Arc<dyn Observer>>,
    total: Mutex<Spent>,
}

impl Spending {
    pub(crate) fn new(inner: Option<Arc<dyn Observer>>) -> Arc<Self> {
        Arc::new(Self { inner, total: Mutex::default() })
    }

    /// What the threads that have left spent.
    pub(crate) fn total(&self) -> Spent {
        *faultline_host::lock(&self.total)
    }
}

impl Observer for Spending {
    fn thread_started(self: Arc<Self>, role: Role, name: &str) -> Box<dyn ThreadObserver> {
        let inner = self.inner.clone().map(|inner| inner.thread_started(role, name));
        Box::new(Spender { job: self, start: Spent::by_this_thread(), inner })
    }
}

struct Spender {
    job: Arc<Spending>,
    start: Spent,
    inner: Option<Box<dyn ThreadObserver>>,
}

impl ThreadObserver for Spender {
    fn begin(&self, activity: Activity) {
        self.inner.iter().for_each(|inner| inner.begin(activity));
    }

    fn end(&self, activity: Activity) {
        self.inner.iter().for_each(|inner| inner.end(activity));
    }

    fn batch(&self) {
        self.inner.iter().for_each(|inner| inner.batch());
    }

    fn page_placed(&self, guest: u64, host: usize) {
        self.inner.iter().for_each(|inner| inner.page_placed(guest, host));
    }

    fn virtual_ns(&self) -> u64 {
        match &self.inner {
            Some(inner) => inner.virtual_ns(),
            None => Spent::by_this_thread().cpu_ns - self.start.cpu_ns,
        }
    }
}

impl Drop for Spender {
    fn drop(&mut self) {
        let (start, end) = (self.start, Spent::by_this_thread());
        let mut total = faultline_host::lock(&self.job.total);
        total.cpu_ns += end.cpu_ns - start.cpu_ns;
        total.faults += end.faults - start.faults;
        total.major_faults += end.major_faults - start.major_faults;
        total.calls = total.calls.plus(end.calls.since(start.calls));
    }
}
