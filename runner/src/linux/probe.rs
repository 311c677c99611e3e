//! What the runner can see of its own wall, by trying it.

#![allow(unsafe_code)]

use std::io;

use libc::c_long;
use loadline_wire::Probe;
use rustix::process::{DumpableBehavior, dumpable_behavior, geteuid};

const SYSLOG_ACTION_READ_ALL: c_long = 3;

pub fn take() -> Probe {
    // SAFETY: this prctl takes no pointer.
    let no_new_privileges = unsafe { libc::prctl(libc::PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) } == 1;
    Probe {
        gvisor: is_gvisor(),
        unprivileged: no_new_privileges
            && !geteuid().is_root()
            && dumpable_behavior() == Ok(DumpableBehavior::NotDumpable),
        network_refused: is_refused(libc::SYS_socket, libc::AF_INET, libc::SOCK_STREAM)
            && is_refused(libc::SYS_socket, libc::AF_INET6, libc::SOCK_DGRAM)
            && is_refused(libc::SYS_io_uring_setup, 1, 0),
    }
}

pub fn is_gvisor() -> bool {
    first_kernel_log_line().contains("Starting gVisor")
}

fn is_refused(call: c_long, first: i32, second: i32) -> bool {
    // SAFETY: no argument is a pointer, but for io_uring's, which is null.
    let result = unsafe { libc::syscall(call, c_long::from(first), c_long::from(second), 0) };
    result < 0 && io::Error::last_os_error().raw_os_error() == Some(libc::EPERM)
}

fn first_kernel_log_line() -> String {
    let mut log = [0_u8; 4096];
    // SAFETY: the kernel writes at most `log.len()` bytes to `log`.
    let count = unsafe { libc::syscall(libc::SYS_syslog, SYSLOG_ACTION_READ_ALL, log.as_mut_ptr(), log.len()) };
    let log = usize::try_from(count).ok().and_then(|count| log.get(..count)).unwrap_or_default();
    String::from_utf8_lossy(log).lines().next().unwrap_or_default().to_owned()
}
