//! A command's output, kept back while `top` has the screen.

use std::collections::VecDeque;
use std::io::{self, IsTerminal, Read};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use faultline_account::text;

use crate::output;

const MOST_BYTES: usize = 1 << 20;
/// How long to wait for the pipe's end. A child that the command left behind can keep it open.
const STRAGGLERS: Duration = Duration::from_millis(200);

pub(super) struct HeldOutput {
    tail: Arc<Mutex<Tail>>,
    /// Disconnects at the pipe's end.
    reading: Receiver<()>,
}

#[derive(Default)]
struct Tail {
    bytes: VecDeque<u8>,
    dropped_bytes: u64,
}

impl HeldOutput {
    /// Keeps `command` off the terminal. What the user redirected stays so.
    pub(super) fn of(command: &mut Command) -> io::Result<Self> {
        let (mut reader, writer) = io::pipe()?;
        if io::stdin().is_terminal() {
            command.stdin(Stdio::null());
        }
        if io::stderr().is_terminal() {
            command.stderr(writer.try_clone()?);
        }
        command.stdout(writer);
        let (alive, reading) = mpsc::channel();
        let held = Self { tail: Arc::default(), reading };
        let tail = held.tail.clone();
        faultline_host::thread::spawn("output", move || {
            let (_alive, mut chunk) = (alive, vec![0; 1 << 16]);
            while let Ok(length @ 1..) = reader.read(&mut chunk) {
                let mut tail = faultline_host::lock(&tail);
                tail.bytes.extend(&chunk[..length]);
                let excess = tail.bytes.len().saturating_sub(MOST_BYTES);
                tail.bytes.drain(..excess);
                tail.dropped_bytes += excess as u64;
            }
        })?;
        Ok(held)
    }

    /// Prints what was kept.
    pub(super) fn release(&self) -> Result<()> {
        let _ = self.reading.recv_timeout(STRAGGLERS);
        let mut tail = faultline_host::lock(&self.tail);
        if tail.dropped_bytes > 0 {
            output::remark(format_args!(
                "the first {} of the command's output were not kept",
                text::bytes(tail.dropped_bytes)
            ));
        }
        output::print(tail.bytes.make_contiguous())
    }
}
