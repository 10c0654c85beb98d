//! The process that takes the lock, starts the command, and releases once all of it has ended.

use std::ffi::OsString;
use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use leasehold::{ErrorKind, Guard, Locks, Reach};
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getpgrp, setsid};
use tokio::time::timeout;

use super::claimant::OnBehalf;
use super::family::{Family, OnStop};
use super::relay::Inbox;
use super::role::Role;
use super::supervision::{Ending, Timetable, supervise};
use super::{os, signals, waiting};
use crate::args::{self, Cli, Command, Run};
use crate::exit::{self, Failure};
use crate::runtime::block_on;
use crate::store::{Notice, Store};
use crate::terminal;

const DEFAULT_TTL: Duration = Duration::from_secs(30);
/// How long to try giving back a place or a lost lease. They lapse anyway.
const TIDY_LIMIT: Duration = Duration::from_secs(1);

pub(super) fn keep(wrapper: Pid, pipe: RawFd, words: &[OsString]) -> Result<u8, Failure> {
    os::name_process(c"leasehold-keep");
    // Unwinding would release the lock while the command runs. A crash has the wrapper end it.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        std::process::abort();
    }));
    let Cli { url, call_timeout, command: Command::Run(run) } = args::parse(words) else {
        return Err(Failure::new(exit::USAGE, "only `run` has a keeper"));
    };
    let signals = signals::catch().map_err(Failure::system("catching signals"))?;
    block_on(async {
        let mut inbox = Inbox::open(pipe, signals).map_err(Failure::system("opening a pipe"))?;
        let store = Store::new(url, call_timeout);
        let locks = match unless_signalled(&mut inbox, connect(store, wrapper)).await {
            Ok(connected) => connected?,
            Err(status) => return Ok(status),
        };
        let store = locks.capabilities();
        let ttl = run.ttl.unwrap_or(DEFAULT_TTL.max(store.min_ttl()).min(store.max_ttl()));
        let acquire = waiting::acquire(&locks, &run, ttl, inbox.suspended());
        let result = match unless_signalled(&mut inbox, acquire).await {
            Ok(Ok(guard)) => hold(guard, &run, Timetable::new(ttl), &mut inbox).await,
            Ok(Err(error)) => match (error.kind(), run.conflict_exit_code) {
                (ErrorKind::Busy, Some(status)) => Ok(status),
                (ErrorKind::Busy, None) => Err(waiting::busy(&run)),
                _ => Err(error.into()),
            },
            Err(status) => Ok(status),
        };
        let _ = timeout(TIDY_LIMIT, locks.close()).await;
        result
    })
}

/// Does work that comes before the command. A signal ends it, with the status to exit with.
async fn unless_signalled<T>(inbox: &mut Inbox, work: impl Future<Output = T>) -> Result<T, u8> {
    tokio::select! {
        biased;
        caught = inbox.next() => {
            Err(exit::signalled(caught.map_or(Signal::SIGKILL, |caught| caught.signal) as i32))
        }
        done = work => Ok(done),
    }
}

async fn connect(store: Store, wrapper: Pid) -> Result<Locks, Failure> {
    let notice = if terminal::is_attended() { Notice::Always } else { Notice::Once };
    let locks = store.client(OnBehalf::new(store.open(notice).await?, wrapper))?;
    if locks.capabilities().reach() == Reach::Process {
        terminal::say("this store is private to one process, so the lock excludes nobody");
    }
    Ok(locks)
}

async fn hold(
    guard: Guard,
    run: &Run,
    timetable: Timetable,
    inbox: &mut Inbox,
) -> Result<u8, Failure> {
    // This process may have been stopped since the grant.
    guard.check()?;
    let group = getpgrp();
    let family = start_command(&guard, run).map_err(Failure::system("starting the command"))?;
    // A new group in the same session would not do. It would keep the command's group from ever
    // counting as orphaned, and Ctrl-Z would then stop it even where no shell can resume it.
    if let Err(error) = setsid() {
        family.kill_all().await;
        return Err(Failure::system("leaving the terminal's session")(error));
    }
    match supervise(&family, group, &guard, timetable, inbox).await {
        Ending::Finished { status, left_processes } => {
            let released = guard.release().await;
            if left_processes {
                terminal::say("stopped the processes that the command left running");
            }
            match released {
                Err(error) if error.kind() == ErrorKind::Lost => return Err(error.into()),
                Err(error) => terminal::say(&error.to_string()),
                Ok(()) => {}
            }
            Ok(status)
        }
        Ending::Lost(reason) => {
            Err(Failure::new(exit::LOST, format!("{reason}; the command was stopped")))
        }
        // As after any crash, the lease is left to lapse: what the command had sent to other
        // systems when it was cut short may still be on its way.
        Ending::WrapperDied => std::process::exit(exit::signalled(Signal::SIGKILL as i32).into()),
    }
}

fn start_command(guard: &Guard, run: &Run) -> io::Result<Family> {
    let mut launcher = Role::Launcher.command(&run.command)?;
    launcher.env("LEASEHOLD_NAME", guard.name()).env("LEASEHOLD_FENCE", guard.fence().to_string());
    Family::start(&mut launcher, OnStop::Leave)
}
