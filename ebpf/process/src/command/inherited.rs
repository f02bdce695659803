//! What faultline was started with, changes for itself, and must hand on to a command unchanged.
//!
//! Rust's runtime ignores SIGPIPE and fills closed standard descriptors before `main`, so the state is noted earlier
//! still, by a constructor.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::sync::{LazyLock, OnceLock};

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
    (0..3).for_each(keep_closed_for_commands);
}

/// If a standard descriptor was closed, fills it with one that closes again at an exec.
fn keep_closed_for_commands(descriptor: libc::c_int) {
    // SAFETY: these calls touch no memory but the name, and no descriptor has an owner yet.
    unsafe {
        let flags = libc::fcntl(descriptor, libc::F_GETFL);
        if flags < 0 {
            // It takes the lowest free number, which is this one.
            libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
        } else if is_privileged_file() && flags & libc::O_NOFOLLOW != 0 {
            // glibc has filled it already, and marks its stand-ins so.
            libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
        }
    }
}

/// Whether faultline's file gave it rights, as after `setcap`.
fn is_privileged_file() -> bool {
    // SAFETY: it has no conditions.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// The variables that the loader has taken from a privileged faultline or changed, such as `LD_PRELOAD`.
///
/// It only drops its pointers to them. The strings stay where the kernel put them.
static WITHHELD: LazyLock<Vec<(OsString, OsString)>> = LazyLock::new(|| {
    let stat =
        is_privileged_file().then(|| crate::tasks::read::<procfs::process::Stat>("/proc/self/stat").ok()).flatten();
    let Some((start @ 1.., end)) = stat.and_then(|stat| stat.env_start.zip(stat.env_end)) else { return Vec::new() };
    // SAFETY: the kernel gives these bounds for a part of the first stack, which stays mapped and which nothing writes
    // to. `/proc/self/environ` has the same bytes, but belongs to root in a privileged process.
    let strings = unsafe { std::slice::from_raw_parts(start as *const u8, (end - start) as usize) };
    let variables = strings.split(|&byte| byte == 0).filter_map(|string| {
        let (name, value) = string.split_at(string.iter().position(|&byte| byte == b'=').filter(|&at| at > 0)?);
        Some((OsStr::from_bytes(name).to_owned(), OsStr::from_bytes(&value[1..]).to_owned()))
    });
    variables.filter(|(name, value)| std::env::var_os(name).as_ref() != Some(value)).collect()
});

/// A variable as the user set it, and as a command gets it. Use it for a command only: faultline itself must not obey
/// what the loader has hidden from it.
pub fn given_variable(name: &str) -> Option<OsString> {
    let withheld = WITHHELD.iter().find(|(withheld, _)| withheld == name);
    withheld.map(|(_, value)| value.clone()).or_else(|| std::env::var_os(name))
}

/// Gives `command` the withheld variables, but for those that it sets or removes itself.
pub(super) fn restore_environment(command: &mut Command) {
    for (name, value) in WITHHELD.iter() {
        if command.get_envs().all(|(own, _)| own != name) {
            command.env(name, value);
        }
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
