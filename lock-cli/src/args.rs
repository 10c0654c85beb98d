//! The command line.

use std::ffi::OsString;
use std::time::Duration;

use clap::error::{ContextKind, ContextValue};
use clap::{ArgGroup, Args, Parser, Subcommand, ValueHint, value_parser};
use leasehold::Fence;
use leasehold::backend::Name;
use leasehold::limits::{MAX_HOLDERS, MAX_LABEL_BYTES, MAX_TTL};

use crate::{exit, terminal};

/// Less leaves no time to stop the command between a failed renewal and the expiry.
pub(crate) const MIN_TTL: Duration = Duration::from_millis(100);

const EXAMPLES: &str = "\
A URL is redis://HOST, postgres://HOST/DB or sqlite://PATH. Redis also has rediss://,
redis+sentinel://, redis+cluster:// and redlock://.

Examples:
  export LEASEHOLD_URL=redis://localhost
  leasehold check                          See what the store guarantees
  leasehold run deploy -- ./deploy.sh      Wait for the lock, then run
  leasehold run -n backup -- ./backup.sh   Run unless it is running already
  leasehold list                           See who holds what
  leasehold revoke deploy --fence 42       Break one hold";

const RUN_EXAMPLES: &str = "\
A DURATION is 30s, 1m30s, 250ms or bare seconds. The command gets LEASEHOLD_NAME and
LEASEHOLD_FENCE. Whatever it leaves running is stopped before the lock is released.

Examples:
  leasehold run -w 5m migrate -- ./migrate up
  leasehold run --max-holders 4 gpu -- python train.py
  leasehold run -n -E 0 --hold-at-least 5m nightly -- ./report.sh

Exit status:
  The command's own, 128 + N if signal N ended it, or 126 or 127 if it cannot start.
  64 bad usage, 69 store unavailable, 75 busy, 76 lease lost, 77 denied.";

/// Run a program under a distributed lock, and see or break locks
#[derive(Parser)]
#[command(name = "leasehold", version, after_help = EXAMPLES, args_override_self = true)]
pub(crate) struct Cli {
    /// The store. By default, a file on this machine
    #[arg(long, global = true, env = "LEASEHOLD_URL", hide_env_values = true, display_order = 100)]
    pub(crate) url: Option<String>,
    /// How long one call to the store may take: 2s by default
    #[arg(long, global = true, value_name = "DURATION", display_order = 101)]
    #[arg(value_parser = call_timeout, allow_negative_numbers = true)]
    pub(crate) call_timeout: Option<Duration>,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Run a command while holding a lock
    #[command(after_help = RUN_EXAMPLES)]
    Run(Run),
    /// List the locks that are held or waited for
    List {
        /// Only names that start with this text
        #[arg(default_value = "", hide_default_value = true)]
        prefix: String,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Show who holds a lock
    Show {
        /// The lock
        #[arg(value_parser = name)]
        name: Name,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// End a hold from outside. The holder learns of it at its next renewal
    #[command(group = ArgGroup::new("which").required(true))]
    Revoke {
        /// The lock
        #[arg(value_parser = name)]
        name: Name,
        /// End only the hold with this fence, as `show` prints it
        #[arg(long, group = "which", value_name = "N")]
        #[arg(value_parser = value_parser!(u64).range(1..=i64::MAX.unsigned_abs()))]
        fence: Option<Fence>,
        /// End every hold of the lock
        #[arg(long, group = "which")]
        force: bool,
    },
    /// Test the store, and say what it guarantees and which of its settings are unsafe
    Check,
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Args, Debug)]
pub(crate) struct Run {
    /// Give up at once if the lock is busy
    #[arg(short, long, alias = "nb", alias = "nonblocking")]
    pub(crate) nonblock: bool,
    /// Give up after waiting this long
    #[arg(short, long, alias = "timeout", value_name = "DURATION", value_parser = duration)]
    #[arg(allow_negative_numbers = true)]
    pub(crate) wait: Option<Duration>,
    /// Hold the lock together with other readers
    #[arg(short, long, conflicts_with = "max_holders")]
    pub(crate) shared: bool,
    /// Hold the lock as one of at most this many
    #[arg(long, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MAX_HOLDERS)))]
    pub(crate) max_holders: Option<u32>,
    /// How long the lock outlives a holder that dies: 30s by default
    #[arg(long, value_name = "DURATION", value_parser = ttl, allow_negative_numbers = true)]
    pub(crate) ttl: Option<Duration>,
    /// Keep the lock taken for this long, even if the command ends sooner
    #[arg(long, value_name = "DURATION", value_parser = hold, allow_negative_numbers = true)]
    pub(crate) hold_at_least: Option<Duration>,
    /// Describe the hold to those who list it
    #[arg(long, value_name = "TEXT", value_parser = label)]
    pub(crate) label: Option<String>,
    /// Exit quietly with this status, not 75, if the lock is busy
    #[arg(short = 'E', long, value_name = "CODE")]
    pub(crate) conflict_exit_code: Option<u8>,
    /// The lock
    #[arg(value_parser = name)]
    pub(crate) name: Name,
    /// The program and its arguments, which no shell interprets
    #[arg(last = true, required = true, value_hint = ValueHint::CommandName)]
    pub(crate) command: Vec<OsString>,
}

/// Parses the words after the program's name, or prints help or an error and exits.
pub(crate) fn parse(words: &[OsString]) -> Cli {
    let line = std::iter::once("leasehold".into()).chain(words.iter().cloned());
    Cli::try_parse_from(line).unwrap_or_else(|mut error| {
        use ContextKind::{InvalidArg, InvalidSubcommand, InvalidValue};
        for kind in [InvalidArg, InvalidSubcommand, InvalidValue] {
            let Some(ContextValue::String(word)) = error.get(kind) else { continue };
            let quoted = quotable(word);
            if quoted != *word {
                error.insert(kind, ContextValue::String(quoted));
                // The tips repeat the word.
                error.remove(ContextKind::Suggested);
            }
        }
        let _ = error.print();
        std::process::exit(if error.use_stderr() { exit::USAGE } else { exit::SUCCESS }.into())
    })
}

/// A misplaced word as an error may repeat it. It could be a store's URL, password and all.
fn quotable(word: &str) -> String {
    if ["://", "@", "password="].iter().any(|sign| word.contains(sign)) {
        "(hidden, as it may hold a password; a URL goes after --url)".into()
    } else {
        terminal::escape(word)
    }
}

fn name(text: &str) -> Result<Name, String> {
    // The library's message would quote the name a second time.
    if text.contains(char::is_control) {
        return Err("a lock name cannot hold a control character".into());
    }
    Name::new(text).map_err(|error| error.to_string())
}

fn label(text: &str) -> Result<String, String> {
    match text.len() {
        0..=MAX_LABEL_BYTES => Ok(text.into()),
        bytes => Err(format!("it is {bytes} bytes long, and the limit is {MAX_LABEL_BYTES}")),
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim();
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // To humantime, M is a month. Whoever types 5M almost surely means minutes.
        Err(_) if text.contains(char::is_uppercase) => return Err("units are in lower case"),
        Err(_) => humantime::parse_duration(text).ok(),
    }
    .ok_or("expected a duration such as 30s, 1m30s, 250ms or bare seconds")
}

fn hold(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?).filter(|&hold| hold <= MAX_TTL).ok_or("the limit is 30 days")
}

fn call_timeout(text: &str) -> Result<Duration, &'static str> {
    Some(hold(text)?).filter(|limit| !limit.is_zero()).ok_or("it must be above zero")
}

fn ttl(text: &str) -> Result<Duration, &'static str> {
    let too_short = "under 100ms leaves no time to stop the command before the lease expires";
    Some(hold(text)?).filter(|&ttl| ttl >= MIN_TTL).ok_or(too_short)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_have_units_or_are_seconds() {
        let cases = [("30s", 30_000), ("1m30s", 90_000), ("1m 30s", 90_000), ("250ms", 250)];
        let bare = [("5", 5_000), (" 5 ", 5_000), ("0", 0), ("1.5", 1_500), (".5", 500)];
        for (text, millis) in cases.into_iter().chain(bare) {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text:?}");
        }
    }

    #[test]
    fn what_is_not_plainly_a_duration_is_refused() {
        for text in ["", "-1", "nan", "inf", "1e99", "5M", "1m30", "1,5", "soon", "1:30"] {
            assert!(duration(text).is_err(), "{text:?} was accepted");
        }
    }
}
