//! Programs with planted costs, and processes that a test talks to while they run.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::common::{Scratch, succeeded};

/// Builds `tests/programs/planted.c` as `./planted-c`. The linker that built this test is a C compiler.
pub(super) fn planted_c(scratch: &Scratch) -> &'static str {
    compile(scratch, "cc", "-O2 -g -fno-omit-frame-pointer -pthread -o planted-c", "planted.c");
    "./planted-c"
}

pub(super) fn planted_rust(scratch: &Scratch) -> &'static str {
    compile(scratch, "rustc", "--edition 2024 -O -g -C force-frame-pointers=yes -o planted-rust", "planted.rs");
    "./planted-rust"
}

pub(crate) fn compile(scratch: &Scratch, compiler: &str, flags: &str, source: &str) {
    let source = format!("{}/tests/programs/{source}", env!("CARGO_MANIFEST_DIR"));
    succeeded(&Command::new(compiler).args(flags.split(' ')).arg(source).current_dir(scratch.dir()).output().unwrap());
}

/// `line`, split at spaces, to be run in the scratch folder.
pub(crate) fn program(scratch: &Scratch, line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(scratch.dir());
    command
}

/// A raw trace that stores to each of `pages` pages once, also written as `touch.bin`.
pub(super) fn touch_trace(scratch: &Scratch, pages: u64) -> Vec<u8> {
    scratch.ok(&format!("gen touch --size {} -o touch.bin", pages * 4096));
    std::fs::read(scratch.path("touch.bin")).unwrap()
}

/// A raw trace of more bytes than a pipe and the reader's buffer hold, so that writing it waits for the replay.
pub(super) fn long_trace(scratch: &Scratch) -> Vec<u8> {
    scratch.ok(&format!("gen exec -n {LONG_TRACE_ACCESSES} -o long.bin"));
    std::fs::read(scratch.path("long.bin")).unwrap()
}

pub(super) const LONG_TRACE_ACCESSES: u64 = 200_000;

pub(super) fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The number at `path`, such as `faults.count`.
#[track_caller]
pub(crate) fn number(value: &Value, path: &str) -> u64 {
    path.split('.').fold(value, |value, key| &value[key]).as_u64().unwrap_or_else(|| panic!("no {path} in {value}"))
}

/// A process with pipes to it, which is killed when this is dropped.
pub(crate) struct Running {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Running {
    pub(crate) fn start(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        self.child.stdin.as_mut().unwrap().write_all(bytes).unwrap();
    }

    pub(crate) fn end_input(&mut self) {
        self.child.stdin = None;
    }

    /// Reads up to and including the first line that contains `part`, and gives that line.
    #[track_caller]
    pub(crate) fn line_with(&mut self, part: &str) -> String {
        let found = (&mut self.stdout).lines().map(Result::unwrap).find(|line| line.contains(part));
        found.unwrap_or_else(|| panic!("no line has {part:?}: {:?}", self.rest()))
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for the end, with the input still open, and gives the output that has not been read.
    pub(crate) fn rest(&mut self) -> Output {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        self.stdout.read_to_end(&mut stdout).unwrap();
        self.child.stderr.as_mut().unwrap().read_to_end(&mut stderr).unwrap();
        Output { status: self.child.wait().unwrap(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The JSON of the last line of standard output.
#[track_caller]
pub(crate) fn last_json(output: &Output) -> Value {
    json_lines(&String::from_utf8_lossy(&output.stdout))
        .pop()
        .unwrap_or_else(|| panic!("nothing was printed: {output:?}"))
}
