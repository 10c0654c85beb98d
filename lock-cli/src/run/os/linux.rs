//! Linux, where no descendant can slip away.

use std::ffi::CStr;
use std::io;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use procfs::process::{Process, all_processes};

pub(crate) const ADOPTS_ORPHANS: bool = true;

/// Makes this process the parent of every descendant whose own parent ends.
pub(crate) fn adopt_orphans() -> io::Result<()> {
    // The ids in another namespace's /proc would have us signal strangers.
    if !Process::myself().is_ok_and(|me| me.pid == Pid::this().as_raw()) {
        return Err(io::Error::other("/proc is not mounted for this PID namespace"));
    }
    Ok(prctl::set_child_subreaper(true)?)
}

/// Has the kernel kill this process when the thread that started it ends. It outlasts `exec`.
pub(crate) fn die_with_parent() -> io::Result<()> {
    Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
}

/// Every process, as its parent's id and its own.
pub(crate) fn parentage() -> Vec<(Pid, Pid)> {
    let stats = all_processes().into_iter().flatten().filter_map(|one| one.ok()?.stat().ok());
    stats.map(|stat| (Pid::from_raw(stat.ppid), Pid::from_raw(stat.pid))).collect()
}

/// A path that still leads to this very program after an upgrade has replaced its file.
pub(crate) fn this_program() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

/// Replaces the name "exe", which comes of that path.
pub(crate) fn name_process(name: &CStr) {
    let _ = prctl::set_name(name);
}

/// The signals that this process was told to ignore, as by `nohup`.
pub(crate) fn ignored_signals() -> SigSet {
    let mask = Process::myself().and_then(|me| me.status()).map_or(0, |status| status.sigign);
    Signal::iterator().filter(|&signal| mask >> (signal as i32 - 1) & 1 == 1).collect()
}

/// Receives signals that every thread has blocked.
#[derive(Debug)]
pub(crate) struct SignalReader(SignalFd);

impl SignalReader {
    pub(crate) fn new(signals: SigSet) -> io::Result<Self> {
        Ok(Self(SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC)?))
    }

    /// Waits for a signal, and says whether the terminal sent it rather than a process.
    pub(crate) fn read(&self) -> io::Result<(Signal, bool)> {
        loop {
            let info = match self.0.read_signal() {
                Ok(Some(info)) => info,
                Ok(None) | Err(Errno::EINTR) => continue,
                Err(error) => return Err(error.into()),
            };
            let signal = Signal::try_from(info.ssi_signo.cast_signed())?;
            return Ok((signal, info.ssi_code == nix::libc::SI_KERNEL));
        }
    }
}
