//! What faultline was started with, changes for itself, and must hand on to a command unchanged.
//!
//! Rust's runtime ignores SIGPIPE before `main`, so the state is noted earlier still, by a constructor.

use std::io;
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

struct Inherited {
    /// Whether each signal was ignored, by its number.
    ignored: [bool; SIGNALS],
    descriptor_limit: Rlimit,
}

const SIGNALS: usize = 65;

static INHERITED: OnceLock<Inherited> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_BEFORE_MAIN: extern "C" fn() = note;

extern "C" fn note() {
    let inherited = INHERITED.get_or_init(|| Inherited {
        ignored: std::array::from_fn(|signal| signal.try_into().is_ok_and(is_ignored)),
        descriptor_limit: getrlimit(Resource::Nofile),
    });
    // While SIGCHLD is ignored, the kernel reaps our children itself, and their statuses and totals are lost.
    if inherited.ignored[libc::SIGCHLD as usize] {
        set_ignored(libc::SIGCHLD, false);
    }
}

/// Puts back what was noted. It makes only system calls, so it may run between fork and exec.
pub(super) fn restore() -> io::Result<()> {
    let Some(inherited) = INHERITED.get() else { return Ok(()) };
    for (signal, ignored) in (0..).zip(inherited.ignored) {
        set_ignored(signal, ignored);
    }
    Ok(setrlimit(Resource::Nofile, inherited.descriptor_limit)?)
}

/// The kernel's `sigaction`: the handler, flags, restorer and mask. libc's wrapper hides two signals that it uses.
type Action = [usize; 4];

fn is_ignored(signal: libc::c_int) -> bool {
    let mut action = Action::default();
    // SAFETY: the call only writes to `action`, which has the kernel's layout. A bad number leaves it as it is.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, 0usize, &raw mut action, size_of::<u64>()) };
    action[0] == libc::SIG_IGN
}

fn set_ignored(signal: libc::c_int, ignored: bool) {
    let action: Action = [if ignored { libc::SIG_IGN } else { libc::SIG_DFL }, 0, 0, 0];
    // SAFETY: the call only reads `action`, which runs no code. A number such as SIGKILL's gives an error.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &raw const action, 0usize, size_of::<u64>()) };
}
