//! Running the binary and reading what it printed.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

/// The pages that `gen touch` writes before its first region becomes dense. They move then, and so fault twice.
pub(crate) const MOVED_PAGES: usize = 271;
pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_faultline");
const LONGEST_TEST: Duration = Duration::from_secs(300);

/// A scratch folder in which commands run.
///
/// It is also the test's deadline: if it lives for [`LONGEST_TEST`], the test program ends and names the test.
pub(crate) struct Scratch {
    folder: TempDir,
    _alive: Sender<()>,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        Self::within(std::env::temp_dir())
    }

    pub(crate) fn within(parent: impl AsRef<Path>) -> Self {
        let (alive, dropped) = mpsc::channel();
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        std::thread::spawn(move || {
            if dropped.recv_timeout(LONGEST_TEST) == Err(RecvTimeoutError::Timeout) {
                // The harness would keep what `eprintln!` writes.
                let _ = writeln!(std::io::stderr(), "\n{test} FAILED: it still ran after {LONGEST_TEST:?}");
                std::process::exit(1);
            }
        });
        Self { folder: TempDir::new_in(parent).unwrap(), _alive: alive }
    }

    pub(crate) fn dir(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    /// `faultline` with `arguments`, split as a shell would split them.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.args(shlex::split(arguments).unwrap()).current_dir(self.dir());
        command.env("XDG_STATE_HOME", self.path("state"));
        command.env_remove("FAULTLINE_SOCKET").env_remove("DEBUGINFOD_URLS").stdin(Stdio::null());
        command
    }

    /// The same, run by a user with no privilege from a copy in the folder, since the build folder may be closed.
    pub(crate) fn as_plain_user(&self, arguments: &str) -> Command {
        if !self.path("faultline").exists() {
            // Were this process to write the copy, another test's fork could hold it open, and it could not be run.
            succeeded(&Command::new("cp").arg(BINARY).arg(self.dir()).output().unwrap());
            std::fs::set_permissions(self.dir(), std::fs::Permissions::from_mode(0o755)).unwrap();
        }
        let mut command = Command::new(self.path("faultline"));
        command.args(shlex::split(arguments).unwrap()).current_dir(self.dir()).stdin(Stdio::null());
        if rustix::process::geteuid().is_root() {
            command.uid(65534).gid(65534);
        }
        command
    }

    pub(crate) fn run(&self, arguments: &str) -> Output {
        self.command(arguments).output().unwrap()
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub(crate) fn ok(&self, arguments: &str) -> String {
        succeeded(&self.run(arguments))
    }

    /// The JSON of a command that must succeed. `--json` goes after the first word of `arguments`, unless it is there.
    #[track_caller]
    pub(crate) fn json(&self, arguments: &str) -> Value {
        let (first, rest) = arguments.split_once(' ').unwrap_or((arguments, ""));
        let flag = if arguments.contains("--json") { "" } else { "--json" };
        serde_json::from_str(&self.ok(&format!("{first} {flag} {rest}"))).unwrap()
    }

    /// The standard error of a command that must end with `status`.
    #[track_caller]
    pub(crate) fn fails(&self, status: i32, arguments: &str) -> String {
        failed(status, &self.run(arguments))
    }
}

#[track_caller]
pub(crate) fn succeeded(output: &Output) -> String {
    assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

#[track_caller]
pub(crate) fn failed(status: i32, output: &Output) -> String {
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(status), "{stderr}");
    assert!(!stderr.contains("panicked"), "{stderr}");
    stderr
}

/// Polls `check` until it gives a value. The limit only keeps a broken test from hanging.
#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
