//! Helper threads that take a share of some items' work. The caller works too, and never waits for one to start.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::thread::JoinHandle;

use faultline_host::lock;
use faultline_mapping::observe::{self, Activity};
use faultline_memory::engine::Workers;

const MOST_HELPERS: usize = 15;

type Task<'a> = &'a (dyn Fn() + Sync);

#[derive(Default)]
struct Shared {
    /// Set only while a [`Lent`] lives. A helper holds the read lock for as long as it runs the task.
    task: RwLock<Option<Task<'static>>>,
    has_panicked: AtomicBool,
}

/// Takes the task back when it is dropped, also by a panic, and so waits for the helpers that are running it.
struct Lent<'a>(&'a Shared);

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        *self.0.task.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

/// The default has no helper.
#[derive(Default)]
pub(crate) struct WorkerPool {
    shared: Arc<Shared>,
    helpers: Vec<(SyncSender<()>, JoinHandle<()>)>,
}

impl WorkerPool {
    /// Starts as many of `helpers` as can be had and used.
    pub(crate) fn start(helpers: usize) -> Self {
        let shared = Arc::<Shared>::default();
        let start = |_| {
            let (shared, (bell, rung)) = (shared.clone(), sync_channel(1));
            let thread = observe::spawn_helper("share", move || {
                while observe::during(Activity::Idle, || rung.recv()).is_ok() {
                    let task = shared.task.read().unwrap_or_else(PoisonError::into_inner);
                    if task.is_some_and(|task| catch_unwind(AssertUnwindSafe(task)).is_err()) {
                        shared.has_panicked.store(true, Relaxed);
                    }
                }
            });
            Some((bell, thread.ok()?))
        };
        let helpers = (0..helpers.min(MOST_HELPERS)).map_while(start).collect();
        Self { shared, helpers }
    }
}

// SAFETY: each item leaves the one iterator once, and this thread goes on until none is left. It then waits for the
// helpers, and panics if one of them did.
unsafe impl Workers for WorkerPool {
    fn for_each<T: Send>(&mut self, items: &mut [T], work: impl Fn(&mut T) + Sync, first: impl FnOnce()) {
        let items = Mutex::new(items.iter_mut());
        let from_the_back = || std::iter::from_fn(|| lock(&items).next_back()).for_each(&work);
        let lent = Lent(&self.shared);
        // SAFETY: `lent` is dropped before what the task borrows, and after that no helper can reach the task.
        let task = unsafe { std::mem::transmute::<Task<'_>, Task<'static>>(&from_the_back) };
        *self.shared.task.write().unwrap_or_else(PoisonError::into_inner) = Some(task);
        // A bell that is still ringing needs no second ring.
        self.helpers.iter().for_each(|(bell, _)| _ = bell.try_send(()));
        first();
        std::iter::from_fn(|| lock(&items).next()).for_each(&work);
        drop(lent);
        assert!(!self.shared.has_panicked.load(Relaxed), "a helper has panicked");
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        for (bell, thread) in self.helpers.drain(..) {
            drop(bell);
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Two items, each of which waits until the other has begun, so one goes to the helper.
    fn on_both_threads(work: impl Fn(usize) + Sync) -> std::thread::Result<()> {
        let ((to_first, first), (to_second, second)) = (sync_channel(1), sync_channel(1));
        let mut pool = WorkerPool::start(1);
        catch_unwind(AssertUnwindSafe(|| {
            pool.for_each(
                &mut [(0, to_second, first), (1, to_first, second)],
                |(index, other, own)| {
                    other.send(()).unwrap();
                    own.recv_timeout(Duration::from_secs(60)).unwrap();
                    work(*index);
                },
                || (),
            )
        }))
    }

    #[test]
    fn a_panic_on_either_thread_reaches_the_caller_after_the_other_has_finished() {
        for failing in [0, 1] {
            let has_finished = AtomicBool::new(false);
            let result = on_both_threads(|index| {
                assert_ne!(index, failing, "a planted panic");
                std::thread::sleep(Duration::from_millis(20));
                has_finished.store(true, Relaxed);
            });
            assert!(result.is_err() && has_finished.load(Relaxed), "{failing}");
        }
    }
}
