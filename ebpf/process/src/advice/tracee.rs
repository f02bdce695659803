//! The ptrace requests that the tracer makes. They go to libc, since the usual wrappers cannot name real-time signals.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use libc::{c_int, c_uint};

use super::registers::{ARCHITECTURE, Registers};

/// A traced thread, by its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tracee(pub(super) u32);

/// A system call, and the place in the program that made it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Call {
    pub(super) number: libc::c_long,
    pub(super) arguments: [u64; 6],
    instruction_pointer: u64,
    stack_pointer: u64,
}

/// Where a thread stands in a system call.
pub(super) enum CallStop {
    Entry(Call),
    /// The filter has handed the call over. It has not run yet.
    Filtered(Call),
    /// With the call's result, unless it failed.
    Exit(Option<u64>),
    /// The call is one of another architecture.
    Foreign,
}

/// Waits for a traced thread to stop or end, and gives its wait status. `None` once no thread is left.
pub(super) fn next_event() -> Option<(Tracee, c_int)> {
    let mut status = 0;
    // SAFETY: `status` is valid for the write. The adviser handles no signal, so the call is never interrupted.
    let tid = unsafe { libc::waitpid(-1, &raw mut status, libc::__WALL) };
    Some((Tracee(tid.try_into().ok()?), status))
}

impl Tracee {
    pub(super) fn seize(self, options: c_int) -> io::Result<()> {
        // SAFETY: this request takes no pointer.
        unsafe { self.request(libc::PTRACE_SEIZE, 0, options as usize) }
    }

    /// Lets it go on with `signal`, or none for 0. With `stops_at_calls`, the next entry or exit stops it again.
    pub(super) fn resume(self, signal: c_int, stops_at_calls: bool) -> io::Result<()> {
        let request = if stops_at_calls { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT };
        // SAFETY: these requests take no pointer.
        unsafe { self.request(request, 0, signal as usize) }
    }

    /// Leaves it stopped by job control, until a SIGCONT.
    pub(super) fn listen(self) -> io::Result<()> {
        // SAFETY: this request takes no pointer.
        unsafe { self.request(libc::PTRACE_LISTEN, 0, 0) }
    }

    /// Makes it stop as soon as it can.
    pub(super) fn interrupt(self) -> io::Result<()> {
        // SAFETY: this request takes no pointer.
        unsafe { self.request(libc::PTRACE_INTERRUPT, 0, 0) }
    }

    /// Lets it go for good, with `signal`, or none for 0.
    pub(super) fn detach(self, signal: c_int) -> io::Result<()> {
        // SAFETY: this request takes no pointer.
        unsafe { self.request(libc::PTRACE_DETACH, 0, signal as usize) }
    }

    pub(super) fn memory(self) -> io::Result<File> {
        File::options().read(true).write(true).open(format!("/proc/{}/mem", self.0))
    }

    pub(super) fn read_word(self, address: u64) -> io::Result<u64> {
        let mut word = [0; 8];
        self.memory()?.read_exact_at(&mut word, address).map(|()| u64::from_ne_bytes(word))
    }

    /// The file's name at `address`, without its closing zero.
    pub(super) fn read_name(self, address: u64) -> io::Result<Vec<u8>> {
        let mut name = vec![0; libc::PATH_MAX as usize];
        self.memory()?.read_at(&mut name, address)?;
        Ok(name.into_iter().take_while(|&byte| byte != 0).collect())
    }

    pub(super) fn write(self, address: u64, words: &[u64]) -> io::Result<()> {
        self.memory()?.write_all_at(bytemuck::cast_slice(words), address)
    }

    /// At an exec, the id that the thread had before.
    pub(super) fn former_id(self) -> io::Result<Self> {
        let mut id: libc::c_ulong = 0;
        // SAFETY: the request writes one `c_ulong`.
        unsafe { self.request(libc::PTRACE_GETEVENTMSG, 0, (&raw mut id).expose_provenance()) }?;
        Ok(Self(id as u32))
    }

    pub(super) fn call_stop(self) -> io::Result<CallStop> {
        // SAFETY: the struct holds only integers, so zeros make one and any member of its union may be read. The
        // request writes at most the size that it is given.
        let (info, entry, exit) = unsafe {
            let mut info: libc::ptrace_syscall_info = std::mem::zeroed();
            self.request(libc::PTRACE_GET_SYSCALL_INFO, size_of_val(&info), (&raw mut info).expose_provenance())?;
            (info, info.u.entry, info.u.exit)
        };
        let libc::ptrace_syscall_info { instruction_pointer, stack_pointer, .. } = info;
        // The union's `seccomp` begins as its `entry` does.
        let call = Call { number: entry.nr.cast_signed(), arguments: entry.args, instruction_pointer, stack_pointer };
        Ok(match info.op {
            _ if info.arch != ARCHITECTURE => CallStop::Foreign,
            libc::PTRACE_SYSCALL_INFO_ENTRY => CallStop::Entry(call),
            libc::PTRACE_SYSCALL_INFO_SECCOMP => CallStop::Filtered(call),
            _ => CallStop::Exit((exit.is_error == 0).then_some(exit.sval.cast_unsigned())),
        })
    }

    pub(super) fn registers(self) -> io::Result<Registers> {
        // SAFETY: the struct holds only integers, so zeros make one, and it is the set that the request names.
        unsafe {
            let mut registers = std::mem::zeroed();
            self.transfer(libc::PTRACE_GETREGSET, libc::NT_PRSTATUS, &mut registers)?;
            Ok(Registers(registers))
        }
    }

    pub(super) fn set_registers(self, Registers(mut registers): Registers) -> io::Result<()> {
        // SAFETY: the request only reads.
        unsafe { self.transfer(libc::PTRACE_SETREGSET, libc::NT_PRSTATUS, &mut registers) }
    }

    /// Makes the thread, which is about to make a call with `registers`, make this one instead.
    pub(super) fn replace_call(self, registers: Registers, number: libc::c_long, with: [u64; 6]) -> io::Result<()> {
        #[cfg(target_arch = "aarch64")]
        {
            const NT_ARM_SYSTEM_CALL: c_int = 0x404;
            // SAFETY: the request only reads.
            unsafe { self.transfer(libc::PTRACE_SETREGSET, NT_ARM_SYSTEM_CALL, &mut (number as c_int)) }?;
        }
        self.set_registers(registers.calling(number.cast_unsigned(), with))
    }

    /// # Safety
    ///
    /// If the request writes, any bytes must make a valid `T`.
    unsafe fn transfer<T>(self, request: c_uint, set: c_int, value: &mut T) -> io::Result<()> {
        let mut vector = libc::iovec { iov_base: std::ptr::from_mut(value).cast(), iov_len: size_of::<T>() };
        // SAFETY: the kernel touches only `vector` and the bytes that it describes.
        unsafe { self.request(request, set as usize, (&raw mut vector).expose_provenance()) }
    }

    /// # Safety
    ///
    /// Where the request takes `data` for a pointer, it must be valid for what the request does.
    unsafe fn request(self, request: c_uint, address: usize, data: usize) -> io::Result<()> {
        // SAFETY: the caller's promise.
        let result = unsafe { libc::ptrace(request, self.0, address, data) };
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}
