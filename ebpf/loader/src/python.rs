//! The ring of the Python frames that go with a program's stacks.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use aya::maps::{MapData, RingBuf};
use faultline_host::lock;

use crate::reader::add_ring;
use crate::records::{FL_PYTHON_RING_BYTES, fl_python_code, fl_python_stack};
use crate::{ProbeError, Session};

/// What the ring holds.
pub enum PythonRecord {
    /// A thread's frames.
    Stack(Box<fl_python_stack>),
    /// Code that frames refer to, and its table of lines.
    Code(Box<fl_python_code>, Vec<u8>),
}

/// While this lives, the probes look for Python frames wherever they take a stack of the session's.
pub struct PythonReader {
    session: Arc<Session>,
    ring: RingBuf<MapData>,
}

impl PythonReader {
    /// A session can have one.
    pub fn open(session: &Arc<Session>) -> Result<Self, ProbeError> {
        let ring = add_ring(&mut lock(&session.probes.python_rings), session.index, FL_PYTHON_RING_BYTES)?;
        Ok(Self { session: session.clone(), ring })
    }

    /// The program that does the same for the samples of a clock event.
    pub fn sample_program(&self) -> BorrowedFd<'static> {
        self.session.probes.python_program.as_fd()
    }

    /// The oldest record.
    pub fn pop(&mut self) -> Option<PythonRecord> {
        let record = self.ring.next()?;
        Some(if record.starts_with(&0u64.to_ne_bytes()) {
            PythonRecord::Stack(Box::new(bytemuck::pod_read_unaligned(&record)))
        } else {
            let (code, table) = record.split_at(size_of::<fl_python_code>());
            let code: fl_python_code = bytemuck::pod_read_unaligned(code);
            PythonRecord::Code(Box::new(code), table[..code.table_bytes as usize].to_vec())
        })
    }
}

impl Drop for PythonReader {
    fn drop(&mut self) {
        let _ = lock(&self.session.probes.python_rings).remove(&self.session.index);
    }
}
