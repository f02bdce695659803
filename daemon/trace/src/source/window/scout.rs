//! A helper thread that takes the faults of the window ahead of the reader, and unmaps the one behind it.
//!
//! The reader never waits for it. If it falls behind, the reader takes its own faults.

use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use faultline_mapping::FileMap;
use faultline_mapping::observe::{self, Activity};

/// A fault maps at least this much around it. Touching is cheaper than a populate call, which visits every page of
/// a large folio.
const FAULT_AROUND: usize = 64 << 10;

/// The mapping behind the reader, and the one ahead with whether it is cold.
type Errand = (Arc<FileMap>, Option<(Arc<FileMap>, bool)>);

pub(super) struct Scout(Option<(SyncSender<Errand>, JoinHandle<()>)>);

impl Scout {
    /// `None` on a single core, or if no thread can be had.
    pub(super) fn start() -> Option<Self> {
        std::thread::available_parallelism().ok().filter(|cores| cores.get() > 1)?;
        let (sender, errands) = sync_channel::<Errand>(1);
        let thread = observe::spawn_helper("map ahead", move || {
            while let Ok((behind, ahead)) = observe::during(Activity::Idle, || errands.recv()) {
                match ahead {
                    Some((map, true)) => super::first_read(&map),
                    Some((map, false)) => super::in_place(&map)
                        .iter()
                        .step_by(FAULT_AROUND)
                        .for_each(|byte| _ = std::hint::black_box(*byte)),
                    None => {}
                }
                drop(behind);
            }
        });
        Some(Self(Some((sender, thread.ok()?))))
    }

    pub(super) fn send(&self, behind: Arc<FileMap>, ahead: Option<(Arc<FileMap>, bool)>) {
        if let Some((sender, _)) = &self.0 {
            let _ = sender.try_send((behind, ahead));
        }
    }
}

impl Drop for Scout {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            // Its work is only ever a hint, so its failure is none.
            let _ = thread.join();
        }
    }
}
