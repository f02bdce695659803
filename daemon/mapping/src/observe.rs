//! The hooks through which a replay reports to whatever measures it.
//!
//! A thread that has [`enter`]ed has an observer, and the free functions here call it. On any other thread they do
//! nothing. They belong on slow paths and between batches, never in a loop over accesses.

use std::cell::RefCell;
use std::io;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;

use crate::Purpose;

/// What a thread does for its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It replays a trace, and has a virtual clock.
    Replay,
    /// It works ahead of a replay thread: decompressing, mapping, populating.
    Helper,
}

/// A stretch of work that an observer cannot tell apart by itself. Stretches may nest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// A helper waits for work. That is no part of the account.
    Idle,
    /// Pages move between tiers. The virtual clock stands still.
    Tier,
    /// A call that takes the faults of a mapping ahead of its use.
    Populate(Purpose),
}

/// Measures the threads of one job.
pub trait Observer: Send + Sync {
    /// Called on a thread as it joins the job. The result is dropped on that thread as it leaves.
    fn thread_started(self: Arc<Self>, role: Role, name: &str) -> Box<dyn ThreadObserver>;
}

/// Measures one thread, and is called on that thread only.
pub trait ThreadObserver {
    /// The thread begins `activity`.
    fn begin(&self, activity: Activity);
    /// The thread ends the latest `activity` that it began.
    fn end(&self, activity: Activity);
    /// The thread is between two batches of accesses.
    fn batch(&self);
    /// The guest's page at address `guest` lives at address `host` from now on. The fault that made the frame
    /// resident may come just before this or after it, and long before if the frame was faulted in ahead.
    fn page_placed(&self, _guest: u64, _host: usize) {}
    /// The time on the thread's virtual clock, which never runs backwards.
    fn virtual_ns(&self) -> u64;
}

struct Current {
    job: Arc<dyn Observer>,
    role: Role,
    thread: Box<dyn ThreadObserver>,
}

thread_local! {
    static CURRENT: RefCell<Option<Rc<Current>>> = const { RefCell::new(None) };
}

fn current() -> Option<Rc<Current>> {
    CURRENT.with_borrow(Clone::clone)
}

/// Puts this thread under `observer` until the result is dropped.
pub fn enter(observer: Arc<dyn Observer>, role: Role, name: &str) -> Entered {
    let thread = observer.clone().thread_started(role, name);
    Entered {
        outer: CURRENT.replace(Some(Rc::new(Current { job: observer, role, thread }))),
        _this_thread: PhantomData,
    }
}

/// Keeps a thread under its observer.
#[must_use]
pub struct Entered {
    outer: Option<Rc<Current>>,
    _this_thread: PhantomData<*const ()>,
}

impl Drop for Entered {
    fn drop(&mut self) {
        drop(CURRENT.replace(self.outer.take()));
    }
}

/// Starts a [`Role::Helper`] thread under this thread's observer. Join it before the job ends.
pub fn spawn_helper<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let observer = current().map(|current| current.job.clone());
    let name = name.to_owned();
    faultline_host::thread::spawn(&name.clone(), move || {
        let _entered = observer.map(|observer| enter(observer, Role::Helper, &name));
        work()
    })
}

/// Runs `work` as one stretch of `activity`.
pub fn during<T>(activity: Activity, work: impl FnOnce() -> T) -> T {
    let Some(current) = current() else { return work() };
    current.thread.begin(activity);
    let result = work();
    current.thread.end(activity);
    result
}

/// Runs a wait for the trace's writer. A helper is idle meanwhile, since the replay thread that it feeds waits too.
pub fn waiting_for_input<T>(wait: impl FnOnce() -> T) -> T {
    if current().is_some_and(|current| current.role == Role::Helper) { during(Activity::Idle, wait) } else { wait() }
}

/// Reports that this thread is between two batches of accesses.
pub fn batch() {
    if let Some(current) = current() {
        current.thread.batch();
    }
}

/// Reports that the guest's page at address `guest` lives at address `host` from now on.
pub fn page_placed(guest: u64, host: usize) {
    if let Some(current) = current() {
        current.thread.page_placed(guest, host);
    }
}

/// The time on this thread's virtual clock, if it has an observer.
pub fn virtual_ns() -> Option<u64> {
    current().map(|current| current.thread.virtual_ns())
}
