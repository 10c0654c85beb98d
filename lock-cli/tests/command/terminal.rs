//! `run` on a pseudo-terminal, mostly under a shell with job control.

use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use pty_process::Size;
use pty_process::blocking::{Command, Pty};
use test_servers::wait_until;

use crate::support::{IDLE, Site, is_alive};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

struct Terminal {
    leader: Child,
    pty: Arc<Pty>,
    output: mpsc::Receiver<u8>,
}

impl Terminal {
    /// Starts a program as the leader of a session.
    fn open(site: &Site, words: &[&str]) -> Self {
        let (pty, device) = pty_process::blocking::open().unwrap();
        pty.resize(Size::new(24, 200)).unwrap();
        let command = Command::new(words[0]).args(&words[1..]).current_dir(site.path(""));
        let command = command.env_clear().envs(site.environment()).env("PS1", "ready> ");
        let leader = command.spawn(device).unwrap();
        let (pty, (sender, output)) = (Arc::new(pty), mpsc::channel());
        let screen = pty.clone();
        std::thread::spawn(move || {
            let bytes = std::io::BufReader::new(&*screen).bytes();
            bytes.map_while(Result::ok).try_for_each(|byte| sender.send(byte))
        });
        Self { leader, pty, output }
    }

    fn shell(site: &Site) -> Self {
        let terminal = Self::open(site, &["bash", "--norc", "--noediting", "-i", "+o", "history"]);
        terminal.expect("ready> ");
        terminal
    }

    fn press(&self, keys: &str) {
        (&*self.pty).write_all(keys.as_bytes()).unwrap();
    }

    /// Reads up to and including `text`.
    #[track_caller]
    fn expect(&self, text: &str) -> String {
        let mut seen = Vec::new();
        while !seen.ends_with(text.as_bytes()) {
            let Ok(byte) = self.output.recv_timeout(Duration::from_secs(60)) else {
                panic!("expected {text:?} after {:?}", String::from_utf8_lossy(&seen));
            };
            seen.push(byte);
        }
        String::from_utf8_lossy(&seen).into_owned()
    }

    /// Waits for the prompt, and checks the last exit status.
    #[track_caller]
    fn expect_status(&self, status: u8) {
        self.expect("ready> ");
        self.press("echo status $?.\n");
        let said = self.expect("ready> ");
        assert!(said.contains(&format!("status {status}.")), "{said:?}");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.leader.kill();
        let _ = self.leader.wait();
    }
}

/// Asks for a line and repeats it.
const ASK: &str = "echo $$ > pid; read answer; echo \"got $answer\"";

#[test]
fn the_command_reads_from_the_terminal() {
    let site = Site::new();
    let terminal = Terminal::shell(&site);
    terminal.press(&format!("leasehold run job -- sh -c '{ASK}'\n"));
    site.pids("pid");
    terminal.press("yes\n");
    terminal.expect("got yes");
    terminal.expect_status(0);
}

#[test]
fn a_pager_after_the_command_keeps_the_terminal_too() {
    let site = Site::new();
    let terminal = Terminal::shell(&site);
    let pager = format!("sh -c 'read first; exec < /dev/tty; {ASK}; touch stop'");
    terminal.press(&format!("leasehold run job -- sh -c 'echo; {IDLE}' | {pager}\n"));
    site.pids("pid");
    terminal.press("q\n");
    terminal.expect("got q");
    terminal.expect_status(0);
}

#[test]
fn ctrl_c_is_not_passed_on_to_a_command_that_has_had_it() {
    let site = Site::new();
    let terminal = Terminal::shell(&site);
    let traps = "trap \"echo int >> log\" INT; trap \"echo usr1 >> log\" USR1";
    terminal.press(&format!("leasehold run job -- sh -c '{traps}; echo $$ > pid; {IDLE}' &\n"));
    terminal.press("echo $! > wrapper; fg\n");
    let (_, wrapper) = (site.pids("pid"), site.pids("wrapper")[0]);
    wait_until("the job has the terminal", || {
        nix::unistd::tcgetpgrp(&*terminal.pty) == Ok(wrapper)
    });
    // Two signals that arrive together count as one, so several rounds are needed to tell.
    for round in 1..=10 {
        terminal.press(CTRL_C);
        wait_until("Ctrl-C has arrived", || site.read("log").matches("int").count() >= round);
        kill(wrapper, Signal::SIGUSR1).unwrap();
        wait_until("the marker has arrived", || site.read("log").matches("usr1").count() == round);
    }
    assert_eq!(site.read("log"), "int\nusr1\n".repeat(10));
    assert!(!site.is_free("job"));
}

#[test]
fn ctrl_c_frees_the_lock_and_ends_the_script_around_it() {
    let site = Site::new();
    let terminal = Terminal::shell(&site);
    let script = "leasehold run job -- sh -c \"echo 1 > pid; exec sleep 60\"; touch went-on";
    terminal.press(&format!("bash -c '{script}'\n"));
    site.pids("pid");
    terminal.press(CTRL_C);
    terminal.expect_status(130);
    assert!(site.is_free("job") && !site.path("went-on").exists());
}

#[cfg(target_os = "linux")]
#[test]
fn ctrl_c_reaches_a_command_that_has_left_the_group() {
    let site = Site::new();
    let terminal = Terminal::shell(&site);
    terminal.press("leasehold run job -- setsid sh -c 'echo $$ > pid; exec sleep 100'\n");
    site.pids("pid");
    terminal.press(CTRL_C);
    terminal.expect_status(130);
}

#[test]
fn ctrl_z_keeps_the_lock_past_its_ttl_and_fg_resumes() {
    let site = Site::new();
    let terminal = Terminal::shell(&site);
    terminal.press(&format!("leasehold run --ttl 3s job -- sh -c '{ASK}'\n"));
    site.pids("pid");
    terminal.press(CTRL_Z);
    terminal.expect("Stopped");
    terminal.expect("ready> ");
    site.call("run -w 4 job -- true").exits(75);
    terminal.press("fg\nback\n");
    terminal.expect("got back");
    terminal.expect_status(0);
}

#[cfg(target_os = "linux")]
#[test]
fn ctrl_z_does_nothing_where_no_shell_could_resume() {
    let site = Site::new();
    let _holder = site.hold("job", "");
    let terminal = Terminal::open(&site, &["leasehold", "run", "job", "--", "sh", "-c", ASK]);
    terminal.expect("held by");
    terminal.press(CTRL_Z);
    terminal.expect("^Z");
    site.stop();
    site.pids("pid");
    terminal.press(CTRL_Z);
    terminal.expect("^Z");
    terminal.press("on\n");
    terminal.expect("got on");
}

#[test]
fn losing_the_terminal_ends_the_command_and_frees_the_lock() {
    let site = Site::new();
    let terminal = Terminal::shell(&site);
    terminal.press(&format!("leasehold run --ttl 1h job -- sh -c 'echo $$ > pid; {IDLE}'\n"));
    let command = site.pids("pid")[0];
    drop(terminal);
    wait_until("the lock is free", || site.is_free("job"));
    assert!(!is_alive(command));
}

#[test]
fn a_waiter_shows_the_holder_and_its_wait_until_ctrl_c() {
    let site = Site::new();
    let holder = site.hold("--label night\x1b[2Jly job", "");
    let terminal = Terminal::shell(&site);
    terminal.press("leasehold run job -- touch ran\n");
    terminal.expect(&format!("s for \"job\": held by pid {} on ", holder.wrapper.pid()));
    terminal.expect("(night\\u{1b}[2Jly) for ");
    terminal.press(CTRL_C);
    terminal.expect_status(130);
    assert!(!site.path("ran").exists());
}

#[test]
fn a_suspended_waiter_leaves_the_queue_and_starts_nothing_until_fg() {
    let site = Site::new();
    let mut holder = site.hold("job", "");
    let terminal = Terminal::shell(&site);
    terminal.press("leasehold run job -- touch ran\n");
    terminal.expect("held by");
    terminal.press(CTRL_Z);
    terminal.expect("ready> ");
    site.await_waiters("job", 0);
    site.stop();
    holder.wrapper.wait().exits(0);
    std::thread::sleep(Duration::from_secs(1));
    assert!(!site.path("ran").exists());
    terminal.press("fg\n");
    terminal.expect_status(0);
    assert!(site.path("ran").exists());
}
