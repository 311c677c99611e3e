//! Takes the network and the means of escape from this process and all its children, for good.

use std::collections::BTreeMap;

use libc::c_long;
use rustix::process::{DumpableBehavior, Resource, Rlimit, set_dumpable_behavior, setrlimit};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};

const MAX_PROCESSES: u64 = 256;

const REFUSED: [c_long; 14] = [
    // io_uring opens sockets without the socket call.
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    // These reach into other processes.
    libc::SYS_ptrace,
    libc::SYS_process_vm_readv,
    libc::SYS_process_vm_writev,
    libc::SYS_pidfd_getfd,
    libc::SYS_kcmp,
    // A new namespace grants capabilities inside it.
    libc::SYS_unshare,
    libc::SYS_setns,
    // Kernel surface that no guest needs.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_keyctl,
];

const NAMESPACES: [i32; 7] = [
    libc::CLONE_NEWCGROUP,
    libc::CLONE_NEWIPC,
    libc::CLONE_NEWNET,
    libc::CLONE_NEWNS,
    libc::CLONE_NEWPID,
    libc::CLONE_NEWUSER,
    libc::CLONE_NEWUTS,
];

pub fn this_process() -> anyhow::Result<()> {
    // Guests have this process's UID. Without this they could read its memory and descriptors through /proc.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // A core file would put the guest's data on the node.
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;

    // It counts threads too, and across the node, which is why each sandbox has a UID of its own.
    setrlimit(Resource::Nproc, Rlimit { current: Some(MAX_PROCESSES), maximum: Some(MAX_PROCESSES) })?;
    filter_this_thread()
}

fn filter_this_thread() -> anyhow::Result<()> {
    let not_unix = || first_argument(SeccompCmpOp::Ne, libc::AF_UNIX);
    let has_flag = |flag: i32| first_argument(SeccompCmpOp::MaskedEq(flag.cast_unsigned().into()), flag);
    let mut rules: BTreeMap<_, _> = REFUSED.into_iter().map(|call| (call, vec![])).collect();
    rules.insert(libc::SYS_socket, vec![not_unix()?]);
    rules.insert(libc::SYS_socketpair, vec![not_unix()?]);
    rules.insert(libc::SYS_clone, NAMESPACES.into_iter().map(has_flag).collect::<Result<_, _>>()?);
    refuse(rules, libc::EPERM)?;
    // A filter cannot read clone3's flags. Told that the call does not exist, libc falls back to clone.
    refuse([(libc::SYS_clone3, vec![])].into(), libc::ENOSYS)
}

fn first_argument(comparison: SeccompCmpOp, value: i32) -> Result<SeccompRule, seccompiler::BackendError> {
    SeccompRule::new(vec![SeccompCondition::new(0, SeccompCmpArgLen::Dword, comparison, value.cast_unsigned().into())?])
}

/// Also sets `no_new_privs`, and kills a process that calls through another architecture's ABI.
fn refuse(rules: BTreeMap<c_long, Vec<SeccompRule>>, errno: i32) -> anyhow::Result<()> {
    let refusal = SeccompAction::Errno(errno.cast_unsigned());
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?;
    let program: BpfProgram = X32_GUARD.into_iter().chain(BpfProgram::try_from(filter)?).collect();
    Ok(seccompiler::apply_filter(&program)?)
}

/// x86-64's x32 ABI passes the architecture check, with the same calls under numbers that have bit 30 set.
/// No other ABI uses such numbers, so the guard is harmless elsewhere.
const X32_GUARD: [sock_filter; 3] = [
    // Load the call's number.
    sock_filter { code: 0x20, jt: 0, jf: 0, k: 0 },
    // Unless bit 30 is set, skip one instruction.
    sock_filter { code: 0x45, jt: 0, jf: 1, k: 1 << 30 },
    // Return ENOSYS.
    sock_filter { code: 0x06, jt: 0, jf: 0, k: libc::SECCOMP_RET_ERRNO | libc::ENOSYS.cast_unsigned() },
];

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use std::{
        io,
        net::{TcpListener, UdpSocket},
        os::unix::net::UnixStream,
        process::Command,
        thread,
    };

    use super::*;

    /// A filter binds the thread that installs it and that thread's children, so the other tests stay free.
    fn confined(check: fn()) {
        let thread = thread::spawn(move || {
            filter_this_thread().unwrap();
            check();
        });
        thread.join().unwrap();
    }

    fn errno_of(call: c_long, first: c_long) -> Option<i32> {
        // SAFETY: no argument is a pointer that the kernel could write through.
        let result = unsafe { libc::syscall(call, first, 0, 0, 0, 0) };
        (result < 0).then(|| io::Error::last_os_error().raw_os_error().unwrap())
    }

    #[test]
    fn only_unix_sockets_open() {
        assert!(!super::super::probe::take().network_refused);
        confined(|| {
            assert_eq!(TcpListener::bind("127.0.0.1:0").unwrap_err().raw_os_error(), Some(libc::EPERM));
            assert_eq!(UdpSocket::bind("127.0.0.1:0").unwrap_err().raw_os_error(), Some(libc::EPERM));
            assert!(UnixStream::pair().is_ok());
            assert!(super::super::probe::take().network_refused);
        });
    }

    #[test]
    fn the_ways_round_the_filter_are_closed() {
        confined(|| {
            for call in REFUSED {
                assert_eq!(errno_of(call, -1), Some(libc::EPERM), "call {call}");
            }
            // Unfiltered, this pair of flags is EINVAL.
            assert_eq!(errno_of(libc::SYS_clone, (libc::CLONE_NEWUSER | libc::CLONE_FS).into()), Some(libc::EPERM));
            assert_eq!(errno_of(libc::SYS_clone3, 0), Some(libc::ENOSYS));
        });
    }

    #[test]
    fn threads_and_children_still_start() {
        confined(|| {
            assert!(thread::spawn(|| UdpSocket::bind("127.0.0.1:0").is_err()).join().unwrap());
            assert!(Command::new("true").status().unwrap().success());
        });
    }
}
