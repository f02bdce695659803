//! Why the kernel would not load the probes, where its error number does not say.

use std::fs::{metadata, read_to_string};
use std::os::unix::fs::MetadataExt;

use procfs::KernelVersion;

use crate::ProbeError;

const OLDEST: (u8, u8) = (6, 1);
/// The kernel gives its first user namespace this inode number (`PROC_USER_INIT_INO`).
const FIRST_USER_NAMESPACE: u64 = 0xefff_fffd;

struct Host {
    kernel: Option<(u8, u8)>,
    in_user_namespace: bool,
    /// Whether lockdown keeps eBPF from reading the kernel's memory.
    is_locked_down: bool,
}

/// `error`, or the limit of this host that is behind it.
pub(crate) fn find_cause(error: ProbeError) -> ProbeError {
    let host = Host {
        kernel: KernelVersion::current().ok().map(|version| (version.major, version.minor)),
        in_user_namespace: metadata("/proc/self/ns/user").is_ok_and(|link| link.ino() != FIRST_USER_NAMESPACE),
        is_locked_down: read_to_string("/sys/kernel/security/lockdown")
            .is_ok_and(|modes| modes.contains("[confidentiality]")),
    };
    host.cause_of(error)
}

impl Host {
    /// What no privilege would mend comes first.
    fn cause_of(&self, error: ProbeError) -> ProbeError {
        match (self.kernel, error) {
            (Some((major, minor)), _) if (major, minor) < OLDEST => ProbeError::OldKernel { major, minor },
            _ if self.is_locked_down => ProbeError::LockedDown,
            // A container has no securityfs. Under lockdown the verifier says that it lacks this helper.
            (_, ProbeError::Failed { cause, .. }) if lacks_kernel_reads(&cause) => ProbeError::LockedDown,
            (_, ProbeError::Denied { .. }) if self.in_user_namespace => ProbeError::UserNamespace,
            (_, error) => error,
        }
    }
}

fn lacks_kernel_reads(log: &str) -> bool {
    ["unknown func", "cannot use helper"].iter().any(|words| log.contains(&format!("{words} bpf_probe_read_kernel")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_of_a_host_has_its_own_message() {
        const PLAIN: Host = Host { kernel: Some((6, 1)), in_user_namespace: false, is_locked_down: false };
        let denied = || ProbeError::Denied { what: "create eBPF maps".to_owned() };
        let failed = |cause: &str| ProbeError::Failed { what: "load".to_owned(), cause: cause.to_owned() };
        let cases = [
            (PLAIN, denied(), "no permission"),
            (PLAIN, failed("12: call bpf_probe_read_kernel#113\nR1 invalid"), "cannot load"),
            (PLAIN, failed("unknown func bpf_probe_read_kernel#113"), "lockdown"),
            (Host { is_locked_down: true, ..PLAIN }, denied(), "lockdown"),
            (Host { in_user_namespace: true, ..PLAIN }, denied(), "user namespace"),
            (Host { kernel: Some((5, 15)), ..PLAIN }, failed("invalid func unknown#180"), "5.15"),
        ];
        for (host, error, words) in cases {
            let message = host.cause_of(error).to_string();
            assert!(message.contains(words), "{message}");
        }
    }
}
