//! Gives each batch to every model, on a thread for each or on the caller's.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};

use faultline_trace::{Result, TraceError};

use crate::event::{Batch, Model};

/// The batches that may wait for a model.
const WAITING: usize = 6;

pub(crate) enum Pipeline<'a> {
    Inline(Vec<&'a mut dyn Model>),
    Threads { senders: Vec<SyncSender<Arc<Batch>>>, sent: VecDeque<Arc<Batch>> },
}

impl Pipeline<'_> {
    /// The events in a full batch: enough to be worth waking a thread, or else few enough to stay in the core's cache.
    pub(crate) fn batch_events(&self) -> usize {
        if matches!(self, Self::Inline(_)) { 4 << 10 } else { 32 << 10 }
    }

    /// Passes `batch` on, and gives one to fill next, which still has its old content.
    pub(crate) fn send(&mut self, batch: Batch) -> Result<Batch> {
        match self {
            Self::Inline(models) => models.iter_mut().try_for_each(|model| model.take(&batch)).map(|()| batch),
            Self::Threads { senders, sent } => {
                let batch = Arc::new(batch);
                // The model has failed, and `run` gives its error in place of this one.
                let ended = |_| TraceError::Unsupported("a model has ended".to_owned());
                senders.iter().try_for_each(|sender| sender.send(batch.clone()).map_err(ended))?;
                sent.push_back(batch);
                let done = sent.pop_front_if(|oldest| Arc::strong_count(oldest) == 1);
                Ok(done.and_then(Arc::into_inner).unwrap_or_default())
            }
        }
    }
}

/// Lets `feed` send batches to `models`, and waits until they have taken them all.
pub(crate) fn run<T>(
    models: Vec<&mut dyn Model>,
    is_alone: bool,
    feed: impl FnOnce(Pipeline<'_>) -> Result<T>,
) -> Result<T> {
    if is_alone || std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1) {
        return feed(Pipeline::Inline(models));
    }
    std::thread::scope(|scope| {
        let (mut senders, mut threads) = (Vec::new(), Vec::new());
        for model in models {
            let (sender, batches) = sync_channel::<Arc<Batch>>(WAITING);
            let work = move || batches.iter().try_for_each(|batch| model.take(&batch));
            let thread = std::thread::Builder::new().name("simulate".to_owned()).spawn_scoped(scope, work);
            threads.push(thread.map_err(faultline_host::thread::refused)?);
            senders.push(sender);
        }
        let fed = feed(Pipeline::Threads { senders, sent: VecDeque::new() });
        for thread in threads {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        fed
    })
}
