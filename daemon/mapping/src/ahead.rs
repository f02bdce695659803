//! A helper thread that takes the faults of blocks before they are needed.
//!
//! It owns each block while it touches it, so nothing is shared. The taker never waits: if no block is ready it faults
//! in one of its own, and then two cores are clearing pages at once.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use crate::observe::{self, Activity};
use crate::{Block, MapError};

/// The blocks that are with the helper or ready. At the end they were cleared for nothing.
const DEPTH: usize = 2;

/// A supply of zeroed blocks whose pages are mostly resident already.
#[derive(Debug)]
pub struct FaultAhead {
    helper: Option<(Sender<Block>, JoinHandle<()>)>,
    ready: Receiver<Block>,
    sent: usize,
}

impl FaultAhead {
    /// `None` if no thread can be had.
    pub fn start() -> Option<Self> {
        let ((send, fresh), (give, ready)) = (channel::<Block>(), channel());
        let thread = observe::spawn_helper("fault ahead", move || {
            while let Ok(mut block) = observe::during(Activity::Idle, || fresh.recv()) {
                // Touching, unlike a populate call, leaves each fault to be seen by the probes.
                block.chunks_mut(faultline_host::page_size()).for_each(|page| std::hint::black_box(page)[0] = 0);
                // The receiver outlives this thread.
                let _ = give.send(block);
            }
        });
        Some(Self { helper: Some((send, thread.ok()?)), ready, sent: 0 })
    }

    /// A block that is ready, or else a new one from `map`. The helper gets further ones from `map`.
    pub fn take(&mut self, map: impl Fn() -> Result<Block, MapError>) -> Result<Block, MapError> {
        let block = self.ready.try_recv().inspect(|_| self.sent -= 1).or_else(|_| map())?;
        // What cannot be mapped now is tried again, and reported, when it is needed.
        while self.sent < DEPTH
            && let (Some((send, _)), Ok(next)) = (&self.helper, map())
            && send.send(next).is_ok()
        {
            self.sent += 1;
        }
        Ok(block)
    }
}

impl Drop for FaultAhead {
    fn drop(&mut self) {
        if let Some((send, thread)) = self.helper.take() {
            drop(send);
            // Its work is only ever a hint, so its failure is none.
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Mapper, Purpose, Thp, smaps};

    #[test]
    fn blocks_come_back_resident_and_zeroed() {
        let (mapper, mut ahead) = (Mapper::default(), FaultAhead::start().unwrap());
        let map = || mapper.reserve(Purpose::Guest, 2 << 20, Thp::None);
        let resident = |block: &Block| smaps::usage(&[block.range()]).unwrap()[0].resident_bytes;
        assert_eq!(resident(&ahead.take(map).unwrap()), 0);
        let ready = ahead.ready.recv().unwrap();
        assert_eq!(resident(&ready), 2 << 20);
        assert!(ready.iter().all(|&byte| byte == 0));
    }
}
